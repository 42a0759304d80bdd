/// A joint that turns 2 degrees each time that it is asked where it is.
pub fn start(socket: tokio::net::UdpSocket) -> std::io::Result<std::net::SocketAddr> {
    let address = socket.local_addr();
    tokio::spawn(async move {
        let (mut angle, mut target, mut command) = (0_i32, 0, [0; 256]);
        while let Ok((length, driver)) = socket.recv_from(&mut command).await {
            match String::from_utf8_lossy(&command[..length]).trim_start_matches("turn ") {
                "where" => angle += (target - angle).clamp(-2, 2),
                goal_or_stop => target = goal_or_stop.parse().unwrap_or(angle),
            }
            let motion = if angle == target { "" } else { ", turning" };
            _ = socket.send_to(format!("ok, at {angle}{motion}").as_bytes(), driver).await;
        }
    });
    address
}

#[tokio::test]
async fn the_joint_turns_and_stays_where_it_stopped() {
    let address = start(tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap()).unwrap();
    let device = crate::Device(address, false.into());
    assert_eq!(device.send("turn 90").await.unwrap(), "ok, at 0, turning");
    assert_eq!(device.send("where").await.unwrap(), "ok, at 2, turning");
    assert_eq!(device.send("stop").await.unwrap(), "ok, at 2");
}
