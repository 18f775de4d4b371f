//! Where each model API has a request's tools and results, and how it frames a reply.

use serde_json::{Value, json};

use super::{Reply, elements};

const EVENTS: &str = "text/event-stream";
const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Responses.
    Responses,
    /// OpenAI's Chat Completions.
    Chat,
    Gemini {
        streams: bool,
    },
}

impl Protocol {
    pub fn at(path: &str) -> Option<Protocol> {
        match (path, path.rsplit_once(':').map(|(_, method)| method)) {
            ("/v1/messages", _) => Some(Protocol::Messages),
            ("/v1/responses", _) => Some(Protocol::Responses),
            ("/v1/chat/completions", _) => Some(Protocol::Chat),
            (_, Some("streamGenerateContent")) => Some(Protocol::Gemini { streams: true }),
            (_, Some("generateContent")) => Some(Protocol::Gemini { streams: false }),
            _ => None,
        }
    }

    /// Each tool's name, and the JSON schema of its arguments.
    pub(super) fn tools(self, request: &Value) -> Vec<(&str, &Value)> {
        let tools = elements(&request["tools"]).flat_map(|tool| match self {
            Protocol::Messages | Protocol::Responses => vec![tool],
            Protocol::Chat => vec![&tool["function"]],
            Protocol::Gemini { .. } => elements(&tool["functionDeclarations"]).collect(),
        });
        let keys = ["input_schema", "parameters", "parametersJsonSchema"];
        Vec::from_iter(tools.filter_map(|tool| {
            let schema = keys.iter().find_map(|key| tool.get(key))?;
            Some((tool["name"].as_str()?, schema))
        }))
    }

    pub(super) fn tool_result(self, request: &Value) -> Option<String> {
        let content = match self {
            Protocol::Messages => &elements(&request["messages"])
                .flat_map(|turn| elements(&turn["content"]))
                .find(|block| block["type"] == "tool_result")?["content"],
            Protocol::Responses => {
                &elements(&request["input"]).find(|item| item["type"] == "function_call_output")?["output"]
            }
            Protocol::Chat => {
                &elements(&request["messages"]).find(|turn| turn["role"] == "tool")?["content"]
            }
            Protocol::Gemini { .. } => {
                let response = &elements(&request["contents"])
                    .flat_map(|turn| elements(&turn["parts"]))
                    .find_map(|part| part.get("functionResponse"))?["response"];
                response.get("output").unwrap_or(&response["error"])
            }
        };
        let parts = elements(content).filter_map(|part| part["text"].as_str());
        Some(content.as_str().into_iter().chain(parts).collect())
    }

    /// The media type and the body.
    pub(super) fn encode(self, request: &Value, reply: &Reply) -> (&'static str, String) {
        let model = &request["model"];
        match self {
            Protocol::Messages => (EVENTS, named_events(&messages(model, reply))),
            Protocol::Responses => (EVENTS, named_events(&responses(reply))),
            Protocol::Chat if request["stream"] == true => {
                let chunk = chat(model, "delta", reply);
                (EVENTS, format!("data: {chunk}\n\ndata: [DONE]\n\n"))
            }
            Protocol::Chat => (JSON, chat(model, "message", reply).to_string()),
            Protocol::Gemini { streams: true } => (EVENTS, format!("data: {}\n\n", gemini(reply))),
            Protocol::Gemini { streams: false } => (JSON, gemini(reply).to_string()),
        }
    }
}

fn named_events(events: &[Value]) -> String {
    let event = |data: &Value| {
        let name = data["type"].as_str().unwrap_or_default();
        format!("event: {name}\ndata: {data}\n\n")
    };
    events.iter().map(event).collect()
}

fn messages(model: &Value, reply: &Reply) -> [Value; 6] {
    let (block, delta, stop_reason) = match reply {
        Reply::Call { tool, arguments } => (
            json!({"type": "tool_use", "id": "toolu_probe", "name": tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
        Reply::Text(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    [
        json!({"type": "message_start", "message": {
            "id": format!("msg_{stop_reason}"), "type": "message", "role": "assistant",
            "model": model, "content": [], "usage": usage,
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

/// Some clients take the text from the finished item, and others only from its deltas.
fn responses(reply: &Reply) -> Vec<Value> {
    let item = match reply {
        Reply::Call { tool, arguments } => json!({
            "type": "function_call", "call_id": "call_probe", "name": tool,
            "arguments": arguments.to_string(), "id": "fc_probe", "status": "completed",
        }),
        Reply::Text(text) => json!({
            "type": "message", "id": "msg_probe", "role": "assistant",
            "content": [{"type": "output_text", "text": text}],
        }),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    let mut events = vec![
        json!({"type": "response.created", "response": {"id": "resp_probe", "created_at": 1, "model": "any"}}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
    ];
    if let Reply::Text(text) = reply {
        events.push(
            json!({"type": "response.output_text.delta", "item_id": "msg_probe", "delta": text}),
        );
    }
    events.extend([
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp_probe", "usage": usage}}),
    ]);
    events
}

/// A chunk of a stream has under `delta` what a whole reply has under `message`.
fn chat(model: &Value, key: &str, reply: &Reply) -> Value {
    let (message, finish_reason) = match reply {
        Reply::Call { tool, arguments } => (
            json!({"role": "assistant", "tool_calls": [{
                "index": 0, "id": "call_probe", "type": "function",
                "function": {"name": tool, "arguments": arguments.to_string()},
            }]}),
            "tool_calls",
        ),
        Reply::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
    };
    json!({
        "id": "chat_probe", "created": 1, "model": model,
        "choices": [{"index": 0, key: message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    })
}

fn gemini(reply: &Reply) -> Value {
    let part = match reply {
        Reply::Call { tool, arguments } => {
            json!({"functionCall": {"name": tool, "args": arguments}})
        }
        Reply::Text(text) => json!({"text": text}),
    };
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    })
}
