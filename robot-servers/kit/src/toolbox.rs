use std::sync::Arc;

use tokio::sync::watch;

use crate::Tool;

/// The tools that a driver learns of while it runs, such as those that its device reports.
pub struct Toolbox<D>(pub(crate) watch::Sender<Vec<Arc<Tool<D>>>>);

impl<D> Toolbox<D> {
    /// Replaces these tools, and tells the client. Those of [`Robot::tools`](crate::Robot::tools) stay, and a
    /// tool with the name of one of them is left out. Running calls go on.
    pub fn replace(&self, tools: Vec<Tool<D>>) {
        self.0.send_replace(tools.into_iter().map(Arc::new).collect());
    }
}
