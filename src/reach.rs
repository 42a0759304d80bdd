//! The command line as a client of its own fleet's proxy.

use fleet_client::Endpoint;
use fleet_config::did_you_mean;
use fleet_control::command::{Command, Reply};
use fleet_control::keys::Role;
use fleet_mcp::{Revision, key};
use serde_json::{Map, Value, json};

use crate::error::{Error, Status};
use crate::manage::fetch_status;
use crate::output::warn;
use crate::target::{Target, unexpected};

const MAX_PAGES: usize = 100;

/// The result of one of the fleet's own tools.
pub async fn ask_the_fleet(
    target: &Target,
    role: Role,
    tool: &str,
    arguments: Value,
) -> Result<Value, Error> {
    let fleet = Robot::reach(target, Some("fleet"), role).await?.remove(0);
    let mut result = fleet.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
    if result["isError"] == true {
        let why = result["structuredContent"]["message"].as_str().or(result["content"][0]["text"].as_str());
        return Err(Error::failed(why.unwrap_or("the fleet gave no reason")));
    }
    Ok(result["structuredContent"].take())
}

pub struct Robot {
    pub name: String,
    pub endpoint: Endpoint,
}

impl Robot {
    /// The named robot, or else all. `fleet` names the fleet's own tools, and `mcp` all tools together.
    pub async fn reach(target: &Target, name: Option<&str>, role: Role) -> Result<Vec<Self>, Error> {
        Self::reach_with(target, name, role, None).await
    }

    /// A key's token takes the place of the role.
    pub async fn reach_with(
        target: &Target,
        name: Option<&str>,
        role: Role,
        key: Option<String>,
    ) -> Result<Vec<Self>, Error> {
        let mut names: Vec<_> =
            fetch_status(target).await?.robots.iter().map(|robot| robot.name.to_string()).collect();
        match name {
            Some(name) if ["fleet", "mcp"].contains(&name) || names.iter().any(|known| known == name) => {
                names = vec![name.to_owned()]
            }
            Some(name) => {
                return Err(Error::usage(format!(
                    "this fleet has no robot named {name:?}; {}",
                    did_you_mean(name, &names)
                )));
            }
            None => {}
        }
        let (url, token) = match target.ask(Command::Access).await? {
            Reply::Access { url, admin_token, .. } if role == Role::Admin => (url, admin_token),
            Reply::Access { url, operator_token, .. } => (url, operator_token),
            other => return Err(unexpected(&other)),
        };
        let token = key.unwrap_or(token);
        let robot = |name| {
            let path = if name == "mcp" { "mcp".to_owned() } else { format!("{name}/mcp") };
            let endpoint = Endpoint::new(
                &format!("{url}/{path}"),
                [("authorization".to_owned(), format!("Bearer {token}"))],
            );
            Ok(Self { name, endpoint: endpoint.map_err(Error::failed)? })
        };
        names.into_iter().map(robot).collect()
    }

    pub async fn tools(&self) -> Result<Vec<Map<String, Value>>, Error> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let page = self.request("tools/list", params).await?;
            tools
                .extend(page["tools"].as_array().into_iter().flatten().filter_map(Value::as_object).cloned());
            match page["nextCursor"].as_str() {
                None | Some("") => return Ok(tools),
                Some(cursor) => params = json!({"cursor": cursor}),
            }
        }
        Err(Error::failed(format!("its list of tools has over {MAX_PAGES} pages")))
    }

    /// In the new era, where Ctrl-C cancels the call by closing its connection.
    pub async fn request(&self, method: &str, mut params: Value) -> Result<Value, Error> {
        params["_meta"] = json!({key::PROTOCOL_VERSION: Revision::NEWEST.as_str(), key::CLIENT_CAPABILITIES: {}, key::PROGRESS_TOKEN: 1});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let sent =
            self.endpoint.send(&request, request.to_string(), |message, _| show_progress(&message["params"]));
        let (mut reply, _) = sent.await.map_err(|trouble| trouble.failure)?.unwrap_or_default();
        match reply.get("error") {
            Some(error) => {
                let status =
                    if error["data"][key::DELIVERY] == "unknown" { Status::Unknown } else { Status::Failed };
                Err(Error::new(
                    status,
                    error["message"].as_str().unwrap_or("the robot answered with an error"),
                ))
            }
            None => Ok(reply["result"].take()),
        }
    }
}

fn show_progress(params: &Value) {
    let message = params["message"].as_str().unwrap_or_default();
    match params["progress"].as_f64() {
        // The wait for approval counts up to zero.
        Some(done) if done < 0.0 => warn(&format!("{message} ({} s left)", -done)),
        Some(done) => {
            let total = params["total"].as_f64().map(|total| format!("/{total}")).unwrap_or_default();
            warn(format!("progress {done}{total} {message}").trim_end());
        }
        None => {}
    }
}
