//! A stand-in for a model's API, which has an agent run one command.

use serde_json::{Value, json};

/// One reply of Anthropic's Messages API, as server-sent events: a call of the agent's shell tool,
/// or, once its result has come back, that result as text, with those of `expected` that the
/// request holds.
pub fn turn(request: &Value, command: &str, expected: &[String]) -> String {
    let sent = request.to_string();
    let found = expected.iter().filter(|text| sent.contains(*text));
    let found = String::from_iter(found.map(|text| format!("\n{text}")));
    let (block, delta, stop_reason) = match (tool_result(request), shell_tool(request)) {
        (None, Some(tool)) => (
            json!({"type": "tool_use", "id": "toolu_probe", "name": tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        (result, _) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": result.unwrap_or("no shell tool".to_owned()) + &found}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let events = [
        json!({"type": "message_start", "message": {
            "id": format!("msg_{stop_reason}"), "type": "message", "role": "assistant",
            "model": request["model"], "content": [], "usage": usage,
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let event = |data: &Value| {
        let name = data["type"].as_str().unwrap_or_default();
        format!("event: {name}\ndata: {data}\n\n")
    };
    events.iter().map(event).collect()
}

fn shell_tool(request: &Value) -> Option<&str> {
    let mut names = elements(&request["tools"]).filter_map(|tool| tool["name"].as_str());
    names.find(|name| name.eq_ignore_ascii_case("bash"))
}

fn tool_result(request: &Value) -> Option<String> {
    let mut blocks = elements(&request["messages"]).flat_map(|turn| elements(&turn["content"]));
    let content = &blocks.find(|block| block["type"] == "tool_result")?["content"];
    let parts = elements(content).filter_map(|part| part["text"].as_str());
    Some(content.as_str().into_iter().chain(parts).collect())
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
