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
    let fleet = Access::ask(target, role).await?.robot("fleet")?;
    let mut result = fleet.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
    if result["isError"] == true {
        let why = result["structuredContent"]["message"].as_str().or(result["content"][0]["text"].as_str());
        return Err(Error::failed(why.unwrap_or("the fleet gave no reason")));
    }
    Ok(result["structuredContent"].take())
}

/// Where the proxy is, and a credential for it.
#[derive(Clone)]
pub struct Access {
    url: String,
    pub token: String,
}

impl Access {
    pub async fn ask(target: &Target, role: Role) -> Result<Self, Error> {
        match target.ask(Command::Access).await? {
            Reply::Access { url, admin_token, .. } if role == Role::Admin => {
                Ok(Self { url, token: admin_token })
            }
            Reply::Access { url, operator_token, .. } => Ok(Self { url, token: operator_token }),
            other => Err(unexpected(&other)),
        }
    }

    pub fn with_key(self, key: Option<String>) -> Self {
        Self { token: key.unwrap_or(self.token), ..self }
    }

    pub fn gateway(&self) -> Result<fleet_agent::Gateway, Error> {
        Ok(fleet_agent::Gateway::new(&self.url)?.with_key(&self.token))
    }

    pub fn route(&self, path: &str) -> Result<Endpoint, Error> {
        let credential = ("authorization".to_owned(), format!("Bearer {}", self.token));
        Endpoint::new(&format!("{}/{path}", self.url), [credential]).map_err(Error::usage)
    }

    /// `fleet` names the fleet's own tools, and `mcp` all tools together.
    pub fn robot(&self, name: &str) -> Result<Robot, Error> {
        let endpoint = self.route(&if name == "mcp" { name.to_owned() } else { format!("{name}/mcp") })?;
        Ok(Robot { name: name.to_owned(), endpoint })
    }

    /// The tools of one robot, or of all, as OpenAI function specs.
    pub async fn functions(&self, robot: Option<&str>) -> Result<Value, Error> {
        let path =
            robot.filter(|name| *name != "mcp").map_or("tools".to_owned(), |name| format!("{name}/tools"));
        Ok(self.route(&format!("{path}?format=openai"))?.get().await.map_err(|trouble| trouble.failure)?)
    }
}

/// The named robot, if the fleet has it, or else all.
pub async fn robot_names(target: &Target, name: Option<&str>) -> Result<Vec<String>, Error> {
    let names: Vec<_> =
        fetch_status(target).await?.robots.iter().map(|robot| robot.name.to_string()).collect();
    match name {
        Some(name) if ["fleet", "mcp"].contains(&name) || names.iter().any(|known| known == name) => {
            Ok(vec![name.to_owned()])
        }
        Some(name) => Err(Error::usage(format!(
            "this fleet has no robot named {name:?}; {}",
            did_you_mean(name, &names)
        ))),
        None => Ok(names),
    }
}

pub struct Robot {
    pub name: String,
    pub endpoint: Endpoint,
}

impl Robot {
    /// The named robot, or else all, as an admin.
    pub async fn reach(target: &Target, name: Option<&str>) -> Result<Vec<Self>, Error> {
        let (names, access) = (robot_names(target, name).await?, Access::ask(target, Role::Admin).await?);
        names.iter().map(|name| access.robot(name)).collect()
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
    pub async fn request(&self, method: &str, params: Value) -> Result<Value, Error> {
        self.request_with(method, params, |message| show_progress(&message["params"])).await
    }

    /// Hands what comes before the reply to `hear`.
    pub async fn request_with(
        &self,
        method: &str,
        mut params: Value,
        hear: impl Fn(&Value),
    ) -> Result<Value, Error> {
        params["_meta"] = json!({key::PROTOCOL_VERSION: Revision::NEWEST.as_str(), key::CLIENT_CAPABILITIES: {}, key::PROGRESS_TOKEN: 1});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let sent = self.endpoint.send(&request, request.to_string(), |message, _| hear(message));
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

pub fn show_progress(params: &Value) {
    let message = params["message"].as_str().unwrap_or_default().replace('\n', " ");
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
