//! Host tools: functions of the embedding program that cells may call.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use cellkeep_kernel::{BoxFuture, JsonText, ToolInfo};
use futures::{FutureExt, TryFutureExt};
use jsonschema::Validator;
use serde::Serialize;
use serde_json::Value;

use crate::{Error, Result, limits};

/// The tool that runs cells. A host may list it with its others, but no cell gets to call it.
const EVAL: &str = "eval";

type Handler =
    dyn Fn(ToolCall<JsonText>) -> BoxFuture<'static, Result<JsonText, String>> + Send + Sync;

/// A function that cells call as `tool.NAME(arguments)`.
#[derive(Clone)]
pub struct Tool {
    info: ToolInfo,
    validator: Arc<Validator>,
    handler: Arc<Handler>,
}

/// One call of a host tool.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolCall<Arguments = Value> {
    /// The calling cell's session.
    pub session: String,
    /// The calling cell's id.
    pub cell_id: String,
    /// The calling cell's run id.
    pub run_id: String,
    /// The tool's name.
    pub name: String,
    /// They meet the tool's schema.
    pub arguments: Arguments,
}

impl<A> ToolCall<A> {
    fn map<B>(self, change: impl FnOnce(A) -> B) -> ToolCall<B> {
        ToolCall {
            session: self.session,
            cell_id: self.cell_id,
            run_id: self.run_id,
            name: self.name,
            arguments: change(self.arguments),
        }
    }
}

impl Tool {
    /// Calls may overlap. The handler's `Err` is raised in the cell as a `ToolError`, and its
    /// future is dropped if the cell ends first.
    ///
    /// Fails if the name is empty or too long, or the schema is not a JSON Schema.
    pub fn new<F, R>(info: ToolInfo, handler: F) -> Result<Self>
    where
        F: Fn(ToolCall) -> R + Send + Sync + 'static,
        R: Future<Output = Result<Value, String>> + Send + 'static,
    {
        Self::with_text(info, move |call| match parse(&call.arguments) {
            Ok(arguments) => handler(call.map(|_| arguments))
                .map_ok(JsonText::from)
                .left_future(),
            Err(why) => ready(Err(why)).right_future(),
        })
    }

    /// Like `new`, for a handler that only passes the arguments on, and so needs no tree of them.
    #[doc(hidden)]
    pub fn with_text<F, R>(info: ToolInfo, handler: F) -> Result<Self>
    where
        F: Fn(ToolCall<JsonText>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<JsonText, String>> + Send + 'static,
    {
        limits::check_id("A tool's name", &info.name)?;
        if info.bare {
            limits::check_name("A bare tool", &info.name)?;
        }
        let validator = jsonschema::validator_for(&info.input_schema).map_err(|error| {
            Error::invalid(format!(
                "The inputSchema of tool {:?} is not usable: {error}.",
                info.name
            ))
        })?;
        let handler = Arc::new(move |call| handler(call).boxed());
        Ok(Self {
            info,
            validator: Arc::new(validator),
            handler,
        })
    }

    /// The tool as cells see it.
    pub fn info(&self) -> &ToolInfo {
        &self.info
    }

    /// Checks the arguments, then calls the handler.
    #[doc(hidden)]
    pub async fn call(self, call: ToolCall) -> Result<Value, String> {
        self.check(&call.arguments)?;
        let answer = self.call_checked(call.map(JsonText::from)).await?;
        answer.parse().map_err(|error| error.to_string())
    }

    pub(crate) async fn call_checked(self, call: ToolCall<JsonText>) -> Result<JsonText, String> {
        (self.handler)(call).await
    }

    /// Parses the arguments only if the schema looks inside them, and only for that moment.
    pub(crate) fn check_text(&self, arguments: &mut JsonText) -> Result<(), String> {
        let takes_any_object = self.info.input_schema.as_object().is_some_and(|rules| {
            (rules.iter()).all(|(keyword, rule)| keyword == "type" && rule == "object")
        });
        if takes_any_object && arguments.as_str().starts_with('{') {
            return Ok(());
        }
        let parsed = parse(arguments)?;
        self.check(&parsed)?;
        // Of two fields with one name, the host must get only the one that was checked.
        arguments.match_tree(parsed);
        Ok(())
    }

    fn check(&self, arguments: &Value) -> Result<(), String> {
        let faults = self.validator.iter_errors(arguments).take(5);
        let faults: Vec<_> = faults
            .map(|fault| {
                let what = crate::wording::cut(fault.to_string(), 300);
                match fault.instance_path().to_string().as_str() {
                    "" => what,
                    place => format!("{place}: {what}"),
                }
            })
            .collect();
        if !faults.is_empty() {
            let ToolInfo {
                name, input_schema, ..
            } = &self.info;
            return Err(format!(
                "Bad arguments for {name}: {}. Its schema is {input_schema}",
                faults.join("; ")
            ));
        }
        Ok(())
    }
}

fn parse(arguments: &JsonText) -> Result<Value, String> {
    (arguments.parse()).map_err(|error| format!("The arguments are not usable: {error}."))
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_tuple("Tool")
            .field(&self.info.name)
            .finish()
    }
}

/// Tools by name.
#[derive(Clone, Default)]
pub(crate) struct Toolbox(Arc<BTreeMap<String, Tool>>);

impl Toolbox {
    pub fn new(tools: Vec<Tool>) -> Result<Self> {
        let mut by_name = BTreeMap::new();
        for tool in tools.into_iter().filter(|tool| tool.info.name != EVAL) {
            if let Some(twin) = by_name.insert(tool.info.name.clone(), tool) {
                return Err(Error::invalid(format!(
                    "Two tools are named {:?}; rename one.",
                    twin.info.name
                )));
            }
        }
        Ok(Self(Arc::new(by_name)))
    }

    /// These tools and the `shared` ones that they do not shadow.
    pub fn list(&self, shared: &Self) -> Vec<ToolInfo> {
        let unshadowed = shared
            .0
            .values()
            .filter(|tool| !self.0.contains_key(&tool.info.name));
        self.0
            .values()
            .chain(unshadowed)
            .map(|tool| tool.info.clone())
            .collect()
    }

    /// The names of the bare tools that `list` would give, without the cost of their schemas.
    pub fn bare_names(&self, shared: &Self) -> Vec<String> {
        let unshadowed = (shared.0.iter()).filter(|(name, _)| !self.0.contains_key(*name));
        let bare = self
            .0
            .iter()
            .chain(unshadowed)
            .filter(|(_, tool)| tool.info.bare);
        bare.map(|(name, _)| name.clone()).collect()
    }

    /// A tool named `GROUP.*` stands in for a group whose tools are not known yet.
    pub fn find(&self, shared: &Self, name: &str) -> Result<Tool, String> {
        let named = |name: &str| self.0.get(name).or_else(|| shared.0.get(name));
        let stand_in = || named(&format!("{}.*", name.split_once('.')?.0));
        if let Some(tool) = named(name).or_else(stand_in) {
            return Ok(tool.clone());
        }
        if name == EVAL {
            return Err("eval cannot call itself; run the code in this cell.".into());
        }
        let names: Vec<_> = self
            .list(shared)
            .into_iter()
            .map(|tool| tool.name)
            .collect();
        Err(if names.is_empty() {
            format!("The host has no tool named {name:?}; it offers none.")
        } else {
            let names = crate::wording::cut(names.join(", "), 2000);
            format!("The host has no tool named {name:?}; it offers {names}.")
        })
    }
}
