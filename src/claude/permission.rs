//! Permission rules such as `Edit(src/**)`, several of which feed the sandbox.

/// The lists under `permissions`.
pub const RULE_LISTS: [&str; 3] = ["allow", "ask", "deny"];

/// `Tool` or `Tool(argument)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PermissionRule<'a> {
    pub tool: &'a str,
    pub argument: Option<&'a str>,
}

impl<'a> PermissionRule<'a> {
    pub fn parse(text: &'a str) -> PermissionRule<'a> {
        match text.strip_suffix(')').and_then(|open| open.split_once('(')) {
            Some((tool, argument)) => PermissionRule {
                tool,
                argument: Some(argument),
            },
            None => PermissionRule {
                tool: text,
                argument: None,
            },
        }
    }

    /// The host of `WebFetch(domain:HOST)`.
    pub fn domain(self) -> Option<&'a str> {
        self.argument?
            .strip_prefix("domain:")
            .filter(|_| self.tool == "WebFetch")
    }

    /// The sandbox's list that this rule joins from `permissions.LIST`, and the entry it becomes.
    pub fn feeds(self, list: &str) -> Option<(&'static str, &'a str)> {
        match (self.tool, list) {
            ("Edit", "allow") => Some(("filesystem.allowWrite", self.argument?)),
            ("Edit", "deny") => Some(("filesystem.denyWrite", self.argument?)),
            ("Read", "allow") => Some(("filesystem.allowRead", self.argument?)),
            ("Read", "deny") => Some(("filesystem.denyRead", self.argument?)),
            ("WebFetch", "allow") => Some(("network.allowedDomains", self.domain()?)),
            ("WebFetch", "deny") => Some(("network.deniedDomains", self.domain()?)),
            _ => None,
        }
    }

    /// For a tool whose path rules are accepted and never used, the tool whose rules govern it.
    pub fn governed_by(self) -> Option<&'static str> {
        match self.tool {
            "Write" | "MultiEdit" | "NotebookEdit" => Some("Edit"),
            "Glob" => Some("Read"),
            _ => None,
        }
    }
}
