pub fn start(socket: tokio::net::UdpSocket) -> std::io::Result<std::net::SocketAddr> {
    let address = socket.local_addr();
    tokio::spawn(async move {
        let (mut angle, mut command) = (0_u8, [0; 256]);
        while let Ok((length, driver)) = socket.recv_from(&mut command).await {
            let command = String::from_utf8_lossy(&command[..length]);
            let target = command.strip_prefix("turn ").and_then(|angle| angle.parse().ok());
            angle = target.unwrap_or(angle);
            let verdict = if target.is_some() || command == "stop" { "ok" } else { "unknown command" };
            _ = socket.send_to(format!("{verdict}, at {angle}").as_bytes(), driver).await;
        }
    });
    address
}

#[tokio::test]
async fn the_joint_turns_and_stays_where_it_stopped() {
    let device = crate::Device(start(tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap()).unwrap());
    assert_eq!(device.send("turn 90").await.unwrap(), "ok, at 90");
    assert_eq!(device.send("stop").await.unwrap(), "ok, at 90");
    assert!(device.send("dance").await.is_err());
}
