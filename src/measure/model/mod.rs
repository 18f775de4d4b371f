//! A stand-in for a model's API, which has an agent run one command.

mod protocol;

use serde_json::{Map, Value, json};

pub use self::protocol::Protocol;

/// Parts of the names that agents give their shell tools, and the names of the argument.
const SHELL_NAMES: [&str; 4] = ["bash", "shell", "exec", "command"];
const COMMAND_ARGUMENTS: [&str; 3] = ["command", "cmd", "commands"];

#[derive(Debug, PartialEq)]
enum Reply<'a> {
    Call { tool: &'a str, arguments: Value },
    Text(String),
}

/// The media type and body of one reply: a call of the agent's shell tool, or, once its result has
/// come back, that result as text, with those of `expected` that the request holds.
pub fn turn(
    protocol: Protocol,
    request: &Value,
    command: &str,
    expected: &[String],
) -> (&'static str, String) {
    protocol.encode(request, &reply(protocol, request, command, expected))
}

fn reply<'a>(
    protocol: Protocol,
    request: &'a Value,
    command: &str,
    expected: &[String],
) -> Reply<'a> {
    let sent = request.to_string();
    let found = expected.iter().filter(|text| sent.contains(*text));
    let found = String::from_iter(found.map(|text| format!("\n{text}")));
    if let Some(result) = protocol.tool_result(request) {
        return Reply::Text(result + &found);
    }
    let mut tools = protocol.tools(request).into_iter();
    // An agent without tools may offer to run a code block.
    (tools.find_map(|(name, schema)| call(name, schema, command)))
        .unwrap_or_else(|| Reply::Text(format!("```bash\n{}\n```\n{found}", command.trim())))
}

/// `None` unless this is the shell tool.
fn call<'a>(tool: &'a str, schema: &Value, command: &str) -> Option<Reply<'a>> {
    let (name, properties) = (tool.to_lowercase(), &schema["properties"]);
    let argument = COMMAND_ARGUMENTS
        .into_iter()
        .filter(|_| SHELL_NAMES.iter().any(|part| name.contains(part)))
        .find(|argument| properties[argument].is_object())?;
    let required = elements(&schema["required"]).filter_map(Value::as_str);
    let mut arguments =
        Map::from_iter(required.map(|name| (name.to_owned(), any_value(&properties[name]))));
    let value = match properties[argument]["type"] == "array" {
        true => json!([command]),
        false => json!(command),
    };
    arguments.insert(argument.to_owned(), value);
    let arguments = Value::Object(arguments);
    Some(Reply::Call { tool, arguments })
}

/// A strict schema requires its optional arguments too, and lets them be null.
fn any_value(schema: &Value) -> Value {
    let alternatives = elements(&schema["anyOf"]).map(|one| &one["type"]);
    if (elements(&schema["type"]).chain(alternatives)).any(|name| name == "null") {
        return Value::Null;
    }
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        Some("boolean") => json!(false),
        _ => json!("a probe"),
    }
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_takes_a_list_gets_a_list_of_one() {
        let schema = json!({"properties": {"commands": {"type": "array"}, "risk": {"enum": ["low"]}}, "required": ["risk"]});
        let (tool, arguments) = ("run_commands", json!({"risk": "low", "commands": ["ls"]}));
        assert_eq!(
            call(tool, &schema, "ls"),
            Some(Reply::Call { tool, arguments })
        );
    }

    #[test]
    fn in_each_protocol_it_calls_the_shell_tool_and_then_repeats_its_result() {
        let shell = json!({"properties": {"cmd": {}, "why": {}, "limit": {"type": ["number", "null"]}}, "required": ["cmd", "why", "limit"]});
        let stop = json!({"properties": {"id": {}}});
        let function = |name, schema: &Value| json!({"name": name, "parameters": schema});
        let functions = [function("stop_shell", &stop), function("Shell", &shell)];
        let cases = [
            (
                "/v1/messages",
                json!([{"name": "Shell", "input_schema": shell}]),
                json!({"messages": [{"content": [{"type": "tool_result", "content": [{"text": "listed"}]}]}]}),
            ),
            (
                "/v1/responses",
                json!(functions),
                json!({"input": [{"type": "function_call_output", "output": "listed"}]}),
            ),
            (
                "/v1/chat/completions",
                json!(functions.clone().map(|one| json!({"function": one}))),
                json!({"messages": [{"role": "tool", "content": "listed"}]}),
            ),
            (
                "/v1beta/models/any:streamGenerateContent",
                json!([{"functionDeclarations": functions}]),
                json!({"contents": [{"parts": [{"functionResponse": {"response": {"output": "listed"}}}]}]}),
            ),
        ];
        for (path, tools, mut answered) in cases {
            let protocol = Protocol::at(path).unwrap();
            let call = Reply::Call {
                tool: "Shell",
                arguments: json!({"cmd": "ls", "why": "a probe", "limit": null}),
            };
            assert_eq!(reply(protocol, &json!({"tools": tools}), "ls", &[]), call);

            answered["tools"] = tools;
            let expected = ["Shell".to_owned(), "unsent".to_owned()];
            let text = Reply::Text("listed\nShell".to_owned());
            assert_eq!(reply(protocol, &answered, "ls", &expected), text);

            let block = Reply::Text("```bash\nls\n```\n".to_owned());
            assert_eq!(reply(protocol, &json!({}), "ls", &[]), block);
        }
    }
}
