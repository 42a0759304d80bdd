//! The verbs and their flags.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};

const FOLLOW_HINT: &str = "-f names the fleet file; to follow a log, run `fleet logs NAME --follow`";

/// Lets models and people drive real robots over MCP, safely.
#[derive(Parser)]
#[command(
    name = "fleet",
    version,
    after_help = "\
Example:
  fleet init && fleet up

Exit status: 0 done, 1 failed, 2 wrong usage or config, 3 outcome unknown."
)]
pub struct Arguments {
    /// The fleet file [default: $FLEET_FILE, then ./fleet.yaml]
    #[arg(short, long, global = true)]
    pub file: Option<PathBuf>,
    /// Report in JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Write a fleet.yaml that runs with no hardware
    #[command(after_help = "Example:\n  fleet init && fleet up")]
    Init,
    /// Check the file and find every command, without starting anything
    #[command(after_help = "Example:\n  fleet check -f lab.yaml")]
    Check,
    /// Start the robots and serve them, until Ctrl-C or `fleet down`
    #[command(after_help = "Example:\n  fleet up -d --robots tello tumbller --port 9000")]
    Up(UpOptions),
    /// Bring every robot to rest and end the fleet
    #[command(after_help = "Example:\n  fleet down")]
    Down,
    /// Apply what has changed in the file, and nothing else
    #[command(after_help = "Example:\n  fleet reload --dry-run")]
    Reload {
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
    },
    /// Show the state of each robot and its device, and why it last ended
    #[command(after_help = "Example:\n  fleet status --json")]
    Status {
        /// Exit with status 1 unless all is well
        #[arg(long)]
        check: bool,
    },
    /// Say what is wrong and how to mend it, with the fleet up or down
    #[command(after_help = "Example:\n  fleet doctor")]
    Doctor,
    /// Copy the fleet's state and maps into one file, also while it runs
    #[command(after_help = "Example:\n  fleet backup lab.tar.gz")]
    Backup {
        /// A new file to write; it holds secrets
        #[arg(value_name = "FILE")]
        archive: PathBuf,
    },
    /// Put a backup back, while the fleet is down
    #[command(after_help = "Example:\n  fleet restore lab.tar.gz")]
    Restore {
        /// A file that `fleet backup` wrote
        #[arg(value_name = "FILE")]
        archive: PathBuf,
        /// Overwrite files, and bring back keys that were revoked since
        #[arg(long)]
        force: bool,
    },
    /// For the supervisor: post to the webhooks of `notify`
    #[command(hide = true)]
    Notifier,
    /// Start a robot or service; returns when it is ready
    #[command(after_help = "Example:\n  fleet start tello")]
    Start {
        /// A robot or a service
        name: String,
    },
    /// Bring a robot to rest and end its process
    #[command(after_help = "Example:\n  fleet stop tello")]
    Stop {
        /// A robot or a service
        name: String,
    },
    /// Stop and start a robot or service; returns when it is ready
    #[command(after_help = "Example:\n  fleet restart tello")]
    Restart {
        /// A robot or a service
        name: String,
    },
    /// Emergency stop: halt one robot or all, and refuse actions until `fleet resume`
    #[command(after_help = "Example:\n  fleet estop\n\nWithout -f it reaches every fleet that you run.")]
    Estop {
        /// One robot [default: all]
        name: Option<String>,
    },
    /// End an e-stop
    #[command(after_help = "Example:\n  fleet resume tello")]
    Resume {
        /// One robot [default: all]
        name: Option<String>,
    },
    /// List the calls that wait for approval, with their exact arguments
    #[command(after_help = "Example:\n  fleet approvals")]
    Approvals,
    /// Let a waiting call go to its robot
    #[command(after_help = "Example:\n  fleet approve k3x9p2ab")]
    Approve {
        /// As `fleet approvals` shows it
        id: String,
    },
    /// Refuse a waiting call
    #[command(after_help = "Example:\n  fleet deny k3x9p2ab")]
    Deny {
        /// As `fleet approvals` shows it
        id: String,
    },
    /// Make, edit, list and revoke the keys that let people and models in
    #[command(subcommand, after_help = "Example:\n  fleet key add ada --role operator")]
    Key(crate::key::Verb),
    /// On a hub: add, list and revoke the computers that may join it
    #[command(subcommand, after_help = "Example:\n  fleet host add pi")]
    Host(crate::hosts::hub::Verb),
    /// Offer this fleet's robots to a hub, with a token of `fleet host add`
    #[command(after_help = "Example:\n  fleet join - < token.txt")]
    Join {
        /// The token, or - to read it from stdin
        token: String,
    },
    /// Take this fleet out of the hub that it has joined
    #[command(after_help = "Example:\n  fleet leave")]
    Leave,
    /// For the supervisor: link a hub and its hosts
    #[command(hide = true)]
    Relay(crate::hosts::RelayOptions),
    /// Show who called what, and what came of it; also after `fleet down`
    #[command(after_help = "Example:\n  fleet audit --robot tello --caller ada --since 2h")]
    Audit(crate::audit::Options),
    /// Show calls, lifecycle events and stderr; also after `fleet down`
    #[command(after_help = "Example:\n  fleet logs tumbller -n 20 --follow")]
    Logs(LogOptions),
    /// List the tools of one robot, or of all
    #[command(after_help = "Example:\n  fleet tools tello")]
    Tools {
        /// One robot [default: all]
        name: Option<String>,
        /// Print JSON: MCP definitions, or OpenAI function specs
        #[arg(long)]
        format: Option<crate::tools::Format>,
    },
    /// Call a tool
    #[command(after_help = "\
Examples:
  fleet call tello tello_move direction=up distance=50
  fleet call tumbller tumbller_move '{\"direction\": \"forward\"}'

It calls as an admin, or with the key whose token is in FLEET_KEY.")]
    Call {
        /// A robot, or `fleet` for the fleet's own tools
        name: String,
        /// As `fleet tools NAME` lists it
        tool: String,
        /// One JSON object, or key=value pairs
        arguments: Vec<String>,
        /// Save the picture that it returns, or else its text, in this file
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check, rehearse, run and review missions
    #[command(subcommand, after_help = "Example:\n  fleet mission rehearse square.yaml")]
    Mission(crate::mission::Verb),
    /// Record calls, states, photos and logs as MCAP, until Ctrl-C
    #[command(
        after_help = "Example:\n  fleet record flight.mcap\n\nIt records as an admin, or what the key in FLEET_KEY may see."
    )]
    Record(crate::record::Options),
    /// Serve a robot of a running fleet, or any Streamable HTTP server, on stdio
    #[command(after_help = "\
Example:
  fleet connect tello

NAME may be `mcp`, for all tools together. FLEET_KEY may hold a key's token. For a URL,
FLEET_CONNECT_HEADERS may hold a JSON object of HTTP headers.")]
    Connect {
        /// A robot, `mcp` for all tools, or a server's URL
        #[arg(value_name = "NAME|URL")]
        robot: String,
        /// This is a `url:` robot, which its supervisor restarts
        #[arg(long, hide = true)]
        supervised: bool,
    },
    /// Print the configuration that lets a client on this machine use the fleet
    #[command(after_help = "Example:\n  fleet client-config claude-desktop")]
    ClientConfig {
        #[arg(value_parser = crate::client::Client::Opencode.any_other())]
        client: crate::client::Client,
        /// One server for each of these robots [default: one with all tools]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Open the operator's page in a browser, signed in as an admin
    #[command(after_help = "Example:\n  fleet console")]
    Console {
        /// Only print the link
        #[arg(long)]
        print: bool,
    },
    /// For the proxy: read an OAuth client's metadata document
    #[command(hide = true)]
    FetchClient {
        #[arg(long, required = true)]
        supervised: bool,
    },
    #[cfg(feature = "chain")]
    #[command(flatten)]
    Chain(crate::chain::Verb),
    /// Find and install a workspace's MCP servers, for `catalog:` in the file
    #[command(subcommand, after_help = "Example:\n  fleet catalog build")]
    Catalog(crate::catalog::Verb),
    /// Serve the fleet's tools over MQTT; meant to run under `services:`
    #[command(after_help = "\
Example:
  FLEET_KEY=$(fleet key add mqtt --role operator) fleet mqtt mqtt://127.0.0.1

MQTT_USERNAME and MQTT_PASSWORD sign in to the broker.")]
    Mqtt(fleet_mqtt::Options),
    /// Talk in a topic, see who is there, and call their tools
    #[command(after_help = "Example:\n  fleet chat fleet\n\nFLEET_KEY may hold a key's token.")]
    Chat(crate::chat::Options),
    /// Write a project for a new robot, in a folder of that name
    #[command(after_help = "Examples:\n  fleet new-robot arm\n  fleet new-robot arm --python")]
    NewRobot {
        /// The robot's name, and its folder's
        name: String,
        /// Write it in Python instead of Rust
        #[arg(long)]
        python: bool,
    },
    /// Try each of a robot's guarantees on its driver, which moves the robot
    #[command(after_help = "Example:\n  fleet verify -- tello-mcp --simulate")]
    Verify(crate::verify::Options),
    /// Print the JSON Schema of fleet.yaml, for editors
    #[command(after_help = "Example:\n  fleet schema > fleet.schema.json")]
    Schema,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(fleet completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct UpOptions {
    /// Run in the background; returns when the robots are ready
    #[arg(short, long)]
    pub detach: bool,
    /// Run only these robots
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME")]
    pub robots: Vec<String>,
    /// Listen on this port; 0 picks a free one
    #[arg(long)]
    pub port: Option<u16>,
    /// Also serve through an ngrok tunnel; reads NGROK_AUTHTOKEN and NGROK_DOMAIN
    #[arg(long)]
    pub ngrok: bool,
    /// This is the background half of --detach
    #[arg(long, hide = true)]
    pub detached: bool,
}

#[derive(Args)]
pub struct LogOptions {
    /// A robot, a service, or `proxy` [default: all, interleaved]
    pub name: Option<String>,
    /// Keep showing new lines
    #[arg(long)]
    pub follow: bool,
    /// How many of the last lines to show
    #[arg(short = 'n', long, default_value_t = 100, value_name = "N")]
    pub lines: usize,
}

impl Arguments {
    pub fn from_command_line() -> Self {
        let has = |word: &str| std::env::args_os().any(|argument| argument == word);
        let refuse_with_hint = || Self::command().error(ErrorKind::InvalidValue, FOLLOW_HINT).exit();
        let means_follow = has("logs") && has("-f");
        match Self::try_parse() {
            Ok(Self { file: Some(file), verb: Verb::Logs(_), .. }) if means_follow && is_bare_word(&file) => {
                refuse_with_hint()
            }
            Ok(arguments) => arguments,
            Err(error) if means_follow && error.kind() == ErrorKind::InvalidValue => refuse_with_hint(),
            // The message repeats what was typed.
            Err(error)
                if error.use_stderr()
                    && std::env::args_os()
                        .any(|it| it.to_string_lossy().contains(fleet_text::is_control)) =>
            {
                let typed = std::env::args_os().map(|it| fleet_text::visible(&it.to_string_lossy()));
                Self::try_parse_from(typed)
                    .err()
                    .unwrap_or_else(|| {
                        Self::command().error(error.kind(), "an argument has a control character; remove it")
                    })
                    .exit()
            }
            Err(error) => error.exit(),
        }
    }
}

fn is_bare_word(file: &std::path::Path) -> bool {
    !file.is_file() && file.extension().is_none()
}
