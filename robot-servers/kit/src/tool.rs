//! A tool: its definition for clients, and the code behind it.

use std::pin::Pin;
use std::sync::Arc;

use rmcp::model::{JsonObject, MetaObject, ToolAnnotations};
use serde_json::{Value, json};

use crate::{Cadence, Failure, Outcome, Parameters};

/// A call whose arguments have been checked. It does nothing until it is awaited.
pub(crate) type Call = Pin<Box<dyn Future<Output = Result<Output, Failure>> + Send>>;
type Binder<D> = Box<dyn Fn(Arc<D>, &JsonObject) -> Result<Call, String> + Send + Sync>;
type Check<D> = Box<dyn Fn(&D, &JsonObject) -> Result<(), String> + Send + Sync>;

pub(crate) enum Output {
    Object(Value),
    Image(Vec<u8>),
}

/// How a call is scheduled. One tool's calls can differ in class by their arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Read,
    Action,
    /// An action that runs at once, abandoning any other.
    Overtaking,
    Stop,
}

pub struct Tool<D> {
    pub(crate) name: String,
    description: String,
    /// The class of every call that does not match `stop_arguments`.
    class: Class,
    stop_arguments: Option<JsonObject>,
    properties: JsonObject,
    required: Vec<String>,
    binder: Binder<D>,
    checks: Vec<Check<D>>,
    pub(crate) cadence: Option<Cadence>,
    pub(crate) example: Option<Value>,
    meta: JsonObject,
}

impl<D: Send + Sync + 'static> Tool<D> {
    /// A tool that moves the robot. Its future is dropped if it is cancelled or overtaken by a stop.
    /// The name is given without the robot's prefix.
    pub fn action<P, F>(
        name: &'static str,
        description: &'static str,
        parameters: P,
        run: fn(Arc<D>, P::Values) -> F,
    ) -> Self
    where
        P: Parameters,
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self::new(name, description, parameters, run)
    }

    /// An action whose name or code is known only at run time. [`Tool::read_only`] makes it a read.
    pub fn new<P, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: P,
        run: impl Fn(Arc<D>, P::Values) -> F + Send + Sync + 'static,
    ) -> Self
    where
        P: Parameters,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let mut properties = JsonObject::new();
        parameters.describe(&mut properties);
        let required = properties
            .iter()
            .filter(|(name, schema)| schema.get("default").is_none() && !parameters.is_optional(name))
            .map(|(name, _)| name.clone())
            .collect();
        let run = Arc::new(run);
        let binder: Binder<D> = Box::new(move |driver, arguments| {
            let (values, run) = (parameters.read(arguments)?, run.clone());
            Ok(Box::pin(async move { run(driver, values).await.map(Output::Object) }))
        });
        Self { properties, required, ..Self::without_parameters(name.into(), description.into(), binder) }
    }

    fn without_parameters(name: String, description: String, binder: Binder<D>) -> Self {
        Self {
            name,
            description,
            class: Class::Action,
            stop_arguments: None,
            properties: JsonObject::new(),
            required: Vec::new(),
            binder,
            checks: Vec::new(),
            cadence: None,
            example: None,
            meta: JsonObject::new(),
        }
    }

    /// A tool that changes nothing, and so may run beside an action.
    pub fn read<P, F>(
        name: &'static str,
        description: &'static str,
        parameters: P,
        run: fn(Arc<D>, P::Values) -> F,
    ) -> Self
    where
        P: Parameters,
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self::new(name, description, parameters, run).read_only()
    }

    /// A read that returns a JPEG or a PNG, as image content.
    pub fn photo<F>(name: &'static str, description: &'static str, take: fn(Arc<D>) -> F) -> Self
    where
        F: Future<Output = Result<Vec<u8>, Failure>> + Send + 'static,
    {
        let binder: Binder<D> =
            Box::new(move |driver, _| Ok(Box::pin(async move { take(driver).await.map(Output::Image) })));
        Self::without_parameters(name.into(), description.into(), binder).read_only()
    }

    /// Makes the tool a read.
    pub fn read_only(self) -> Self {
        Self { class: Class::Read, ..self }
    }

    /// Adds a rule about the arguments that a schema cannot state. It judges each call before it runs, and
    /// answers `fleet/check`, which runs nothing. So it must not act, and should refuse only what is wrong
    /// wherever the robot may be by then. A stop is never refused.
    pub fn with_check<P: Parameters>(
        mut self,
        parameters: P,
        check: impl Fn(&D, P::Values) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.checks.push(Box::new(move |driver, arguments| check(driver, parameters.read(arguments)?)));
        self
    }

    /// Makes each call of an action a setpoint, as from a joystick. The tool's function sends it once and
    /// returns, which answers the call. The kit then repeats it until the next call replaces it.
    ///
    /// The calls count as one action. It ends with [`Driver::halt`](crate::Driver::halt) when no call has come
    /// for the dead-man's time, the latest one's deadline passes, or an open one is cancelled. A stop ends it too.
    pub fn streamed(self, cadence: Cadence) -> Self {
        Self { cadence: Some(cadence), ..self }
    }

    /// Declares that this action takes `x_m`, `y_m` and `yaw_deg` in `frame`, so that `fleet_go_to` can call it.
    pub fn navigating(mut self, frame: &str) -> Self {
        self.meta.insert("fleet/navigate".to_owned(), json!({"frame": frame}));
        self
    }

    /// Gives the arguments with which `fleet verify` calls this action. The motion should last a second or more.
    pub fn with_example(self, arguments: Value) -> Self {
        Self { example: Some(arguments), ..self }
    }

    /// Replaces the description with one that is known only at run time, such as one that states limits.
    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Lets an action run at once, abandoning any other action and alongside any stop. Unlike a stop, it must
    /// still pass every check that an action must.
    pub fn overtaking(self) -> Self {
        Self { class: Class::Overtaking, ..self }
    }

    /// Treats each call that has these arguments as a stop; with no arguments, every call.
    pub fn stops_with(mut self, arguments: &[(&str, &str)]) -> Self {
        self.stop_arguments =
            Some(arguments.iter().map(|&(name, word)| (name.into(), word.into())).collect());
        self
    }

    pub(crate) fn class(&self, arguments: &JsonObject) -> Class {
        match &self.stop_arguments {
            Some(stop) if stop.iter().all(|(name, value)| arguments.get(name) == Some(value)) => Class::Stop,
            _ => self.class,
        }
    }

    /// Binds a stop. Invalid extra arguments are ignored, since a mistake must not block a stop.
    pub(crate) fn bind_stop(&self, driver: &Arc<D>, arguments: &JsonObject) -> Result<Call, Failure> {
        let bare = self.stop_arguments.clone().unwrap_or_default();
        (self.binder)(driver.clone(), arguments)
            .or_else(|_| (self.binder)(driver.clone(), &bare))
            .map_err(Failure::not_sent)
    }

    pub(crate) fn bind(&self, driver: Arc<D>, arguments: &JsonObject) -> Result<Call, Failure> {
        if let Some(extra) = arguments.keys().find(|name| !self.properties.contains_key(*name)) {
            let known: Vec<&str> = self.properties.keys().map(String::as_str).collect();
            let known = if known.is_empty() { "no arguments".into() } else { known.join(" and ") };
            return Err(Failure::not_sent(format!(
                "unknown argument '{extra:.64}'; this tool takes {known}"
            )));
        }
        let call = (self.binder)(driver.clone(), arguments).map_err(Failure::not_sent)?;
        self.checks.iter().try_for_each(|check| check(&driver, arguments)).map_err(Failure::not_sent)?;
        Ok(call)
    }

    pub(crate) fn definition(&self, prefix: &str, simulated: bool) -> rmcp::model::Tool {
        let mut schema = rmcp::model::object(json!({"type": "object", "properties": self.properties}));
        if !self.properties.is_empty() {
            schema.extend(rmcp::model::object(
                json!({"required": self.required, "additionalProperties": false}),
            ));
        }
        let class = self.class(&JsonObject::new());
        let mut annotations = ToolAnnotations::new()
            .read_only(self.class == Class::Read)
            .destructive(!matches!(class, Class::Read | Class::Stop))
            .open_world(false);
        // False is the default, and for a read the hint means nothing.
        annotations.idempotent_hint = (class == Class::Stop).then_some(true);
        let note = if simulated { " Simulated." } else { "" };
        let description = format!("{}{note}", self.description);
        let mut definition = rmcp::model::Tool::new(format!("{prefix}{}", self.name), description, schema)
            .with_annotations(annotations);
        let mut meta = self.meta.clone();
        meta.extend(self.stop_arguments.clone().map(|arguments| ("fleet/stop".to_owned(), arguments.into())));
        definition.meta = (!meta.is_empty()).then_some(MetaObject(meta));
        definition
    }
}

pub(crate) fn meta(key: &str, value: Value) -> MetaObject {
    MetaObject(JsonObject::from_iter([(key.to_owned(), value)]))
}
