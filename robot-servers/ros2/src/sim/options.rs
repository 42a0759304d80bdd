//! The simulator's flags.

use fleet_kit::{Original, PoseSource, State};

use crate::geometry::Pose;
use crate::messages::TwistType;

#[derive(Debug, Clone, clap::Args)]
#[command(about = None, next_help_heading = "Simulator")]
pub struct Options {
    /// Where the base starts in the example site
    #[arg(long, value_name = "X,Y,DEGREES", default_value = "0,0,0", allow_hyphen_values = true)]
    pub sim_start: Pose,
    /// The charge at the start
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u8).range(..=100))]
    pub sim_battery: u8,
    /// How fast its Nav2 drives
    #[arg(long, value_name = "CM/S", default_value_t = 70, value_parser = clap::value_parser!(u16).range(5..=500))]
    pub sim_nav_speed: u16,
    /// The type of velocity that the base takes [default: that of --twist, or stamped]
    #[arg(long, value_enum, value_name = "TYPE")]
    pub sim_twist: Option<TwistType>,
    /// How far the robot's clock is ahead of this computer's
    #[arg(long, value_name = "SECONDS", default_value_t = 0, allow_negative_numbers = true)]
    pub sim_clock_offset: i32,
    /// Where the bridge is kinder than the reference server
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',')]
    pub sim_lenient: Vec<Kindness>,
    /// What is wrong with the robot
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',')]
    pub sim_fault: Vec<Fault>,
    /// For a twin: where the base has got to since its start, in the frame `map`.
    #[arg(skip)]
    pub pose: Option<Pose>,
    /// For the twin of a real base, whose walls are not those of the example site.
    #[arg(skip)]
    pub has_no_walls: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kindness {
    /// A goal does not hold up its connection
    ThreadedGoals,
    /// A cancellation that comes too early gets an error
    EarlyCancelError,
    /// A goal is cancelled when its connection closes
    CancelOnClose,
    /// A cancelled goal's `result` is false
    CancelledIsFalse,
    /// A rejected goal gets an answer
    RejectionAnswered,
    /// Advertising the wrong type gets an error
    TypeError,
    /// A subscription hears a best-effort publisher that appears later
    LateQos,
    /// A message with no header is stamped with the bridge's time
    StampsHeaderless,
    /// All of these
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Fault {
    /// Nav2 rejects every goal
    Inactive,
    /// There is no Nav2
    NoNav2,
    /// There is no localisation
    NoAmcl,
    /// There is no laser scanner
    NoScan,
    /// Odometry, the scan and the camera appear only after 2 s
    LateSensors,
    /// The base keeps its last velocity for ever
    NoTimeout,
}

impl Options {
    /// Makes this the twin of a live base.
    pub fn follow(&mut self, original: &Original) {
        let State { battery, pose, .. } = original.standard_state();
        (self.sim_battery, self.has_no_walls) = (battery.unwrap_or(self.sim_battery), !original.simulated);
        self.pose = pose.map(|live| {
            let pose = Pose { x: live.x_m, y: live.y_m, yaw: live.yaw_deg.to_radians() };
            if live.source == PoseSource::Localised { pose } else { self.sim_start.compose(pose) }
        });
    }

    pub fn is_kind(&self, kindness: Kindness) -> bool {
        self.sim_lenient.iter().any(|given| [kindness, Kindness::All].contains(given))
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.sim_fault.contains(&fault)
    }
}
