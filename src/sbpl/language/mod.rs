//! What SBPL adds to Scheme: rules, modifiers, parameters and imports.

mod filters;

use filters::Maker;

use super::error::{misuse, problem};
use super::filter::Filter;
use super::operation::Operation;
use super::profile::GapCause;
use super::rule::{Action, Modifier, Rule};
use super::scheme::{BYTES_PER_STEP, Interpreter, Result, Value, store};
use super::target::Attribute;
use crate::text;

/// Names that version 1 accepts as operations and ignores.
const IGNORED_OPERATIONS: [&str; 4] = [
    "ipc-posix-shm-read-metadata",
    "mach-per-user-lookup",
    "qtn-download",
    "system-chud",
];

/// Each modifier, whether it takes an argument, and the one action that it is limited to.
const MODIFIERS: &[(&str, bool, Option<Action>)] = &[
    ("errno", true, None),
    ("message", true, None),
    ("no-callout", false, None),
    ("no-report", false, None),
    ("no-sandbox", false, Some(Action::Allow)),
    ("no-times", false, None),
    ("partial-symbolication", false, None),
    ("report", false, Some(Action::Allow)),
    ("send-signal", true, None),
    ("telemetry", false, None),
    ("telemetry-backtrace", false, None),
    ("termination", false, None),
    ("user-approval", true, None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Builtin {
    Rule(Action),
    Filter(Maker),
    With,
    /// `apply-message-filter`, whose rules are about messages, not about the operation.
    MessageFilter,
    Version,
    /// `sbpl-version-compatible?`: whether the profile asks for this version or an older one.
    VersionCompatible,
    Entitlement,
    Param,
    Import,
}

impl Builtin {
    /// Whether a word that is not defined is taken for one of macOS's many constants.
    pub fn takes_constants(self) -> bool {
        match self {
            Builtin::Filter(maker) => maker.takes_constants(),
            other => other == Builtin::With,
        }
    }
}

/// What evaluation has produced so far.
#[derive(Default)]
pub(super) struct Collected {
    pub rules: Vec<Rule>,
    pub filters: Vec<Filter>,
    modifiers: Vec<Modifier>,
    /// What the enclosing `with-filter` forms and similar ones add to each rule.
    pub enclosing: Vec<Value>,
    /// The first that is declared, which is the profile's own and not an import's.
    pub version: Option<i64>,
}

/// The value that SBPL gives to `name`, whose symbol is `symbol`.
pub(super) fn predefined(name: &str, symbol: u32) -> Option<Value> {
    let builtin = match name {
        "allow" => Builtin::Rule(Action::Allow),
        "deny" => Builtin::Rule(Action::Deny),
        "with" => Builtin::With,
        "apply-message-filter" => Builtin::MessageFilter,
        "version" => Builtin::Version,
        "sbpl-version-compatible?" => Builtin::VersionCompatible,
        "entitlement" => Builtin::Entitlement,
        "param" | "getenv" => Builtin::Param,
        "import" => Builtin::Import,
        "else" => return Some(Value::Bool(true)),
        // In a profile this has meant reads as well, since macOS 10.15 at the latest.
        "sysctl-write" => return Operation::named("sysctl*").map(Value::Operation),
        _ if let Some(operation) = Operation::named(name) => {
            return Some(Value::Operation(operation));
        }
        _ if let Some(maker) = Maker::named(name) => Builtin::Filter(maker),
        _ => return is_constant(name).then_some(Value::Symbol(symbol)),
    };
    Some(Value::Builtin(builtin))
}

fn is_constant(name: &str) -> bool {
    Attribute::is_constant(name)
        || filters::is_protocol(name)
        || IGNORED_OPERATIONS.contains(&name)
        || ["SYS_", "MSC_"].iter().any(|kind| name.starts_with(kind))
}

/// The predefined name that `typed` is most likely a misspelling of.
pub(super) fn nearest(typed: &str) -> Option<&'static str> {
    let forms = ["allow", "deny", "version", "define", "param", "import"];
    let operations = Operation::all().map(Operation::name);
    text::nearest(typed, operations.chain(forms).chain(filters::names()))
}

impl Interpreter<'_> {
    pub(super) fn builtin(&mut self, builtin: Builtin, arguments: &[Value]) -> Result<Value> {
        match (builtin, arguments) {
            (Builtin::Rule(action), _) => return self.rule(action, arguments),
            (Builtin::Filter(maker), _) => return self.make_filter(maker, arguments),
            (Builtin::With, [name, rest @ ..]) => return self.modifier(*name, rest),
            (Builtin::MessageFilter, _) => self.drop_inner_rules(),
            (Builtin::Version, &[Value::Integer(version @ 1..=3)]) => {
                self.collected.version.get_or_insert(version);
            }
            (Builtin::Version, _) => return Err(misuse("the version must be 1, 2 or 3")),
            (_, [Value::Unknown(_)]) => return Ok(self.skip_unknown()),
            (Builtin::VersionCompatible, &[version]) => {
                let own = self.collected.version.unwrap_or(1);
                return Ok(Value::Bool(own <= self.integer(version)?));
            }
            (Builtin::Entitlement, _) => {
                self.note_gap(GapCause::Entitlements);
                return Ok(self.skip_unknown());
            }
            (Builtin::Param, &[key]) => return self.param(key),
            (Builtin::Import, &[name]) => {
                let name = self.string(name)?;
                self.import(&name)?;
            }
            _ => return Err(misuse("this form takes one argument")),
        }
        Ok(Value::Nil)
    }

    fn param(&mut self, key: Value) -> Result<Value> {
        let key = self.string(key)?;
        let mut params = self.loader.params.iter();
        Ok(match params.rfind(|(name, _)| **name == *key) {
            Some((_, value)) => self.heap.string(value),
            None => Value::Unset(self.heap.string_id(&key)),
        })
    }

    /// Forgets the rules that were written inside the current form.
    fn drop_inner_rules(&mut self) {
        let form = self.span();
        let is_inside = |rule: &mut Rule| form.contains(&rule.span);
        while self.collected.rules.pop_if(is_inside).is_some() {}
    }

    fn modifier(&mut self, name: Value, arguments: &[Value]) -> Result<Value> {
        let written = self.show(name);
        let name = match written.as_str() {
            "no-log" => "no-report",
            "no-profile" => "no-sandbox",
            other => other,
        };
        let Some(&(name, has_argument, _)) = MODIFIERS.iter().find(|row| row.0 == name) else {
            let names = || MODIFIERS.iter().map(|row| row.0).chain(["no-log"]);
            let fix = match text::nearest(name, names()) {
                Some(near) => format!("write `{near}` if that was meant"),
                None => format!("use one of {}", Vec::from_iter(names()).join(", ")),
            };
            let message = format!("`{name}` is not a modifier");
            return Err(problem("invalid-modifier", message, fix));
        };
        let argument = match (has_argument, arguments) {
            (false, []) => None,
            (true, &[unknown @ Value::Unknown(_)]) => Some(self.show(unknown)),
            (true, &[text]) if name == "message" => Some(self.string(text)?.to_string()),
            (true, &[value]) => Some(self.show(value)),
            _ => {
                let count = if has_argument { "one" } else { "no" };
                let message = format!("the modifier `{written}` takes {count} argument");
                return Err(problem("invalid-modifier", message, "correct it"));
            }
        };
        self.heap
            .count_bytes(argument.as_ref().map_or(0, String::len));
        let modifier = Modifier { name, argument };
        Ok(Value::Modifier(store(
            &mut self.collected.modifiers,
            modifier,
        )))
    }

    fn rule(&mut self, action: Action, arguments: &[Value]) -> Result<Value> {
        let mut rule = Rule {
            action,
            operations: Vec::new(),
            filters: Vec::new(),
            modifiers: Vec::new(),
            span: self.span(),
        };
        let mut ignores_an_operation = false;
        let enclosing = self.collected.enclosing.clone();
        self.heap.spend(enclosing.len())?;
        for (index, &part) in arguments.iter().chain(&enclosing).enumerate() {
            match part {
                Value::Operation(operation) if rule.operations.contains(&operation) => {}
                Value::Operation(operation) => rule.operations.push(operation),
                Value::Modifier(id) => self.add_modifier(&mut rule, id)?,
                Value::Symbol(id) if IGNORED_OPERATIONS.contains(&&*self.heap.name(id)) => {
                    ignores_an_operation = true;
                }
                Value::Nil => {}
                _ if index < arguments.len() || rule.filters.is_empty() => {
                    rule.filters.push(self.filter(part)?);
                }
                _ => {
                    let own = filters::any(std::mem::take(&mut rule.filters));
                    let both = Filter::All(vec![own, self.filter(part)?]);
                    rule.filters = vec![filters::bounded(both)?];
                }
            }
        }
        if rule.operations.is_empty() {
            return match arguments {
                _ if ignores_an_operation => Ok(Value::Nil),
                [Value::Unknown(_), ..] => Ok(self.skip_unknown()),
                _ => Err(misuse("a rule needs an operation, such as file-read*")),
            };
        }

        self.collected.rules.push(rule);
        Ok(Value::Nil)
    }

    fn add_modifier(&mut self, rule: &mut Rule, id: u32) -> Result<()> {
        let modifier = self.collected.modifiers[id as usize].clone();
        let length = modifier.argument.as_ref().map_or(0, String::len);
        self.heap.spend(length / BYTES_PER_STEP)?;
        let (name, action) = (modifier.name, rule.action);
        let limit = MODIFIERS.iter().find(|row| row.0 == name);
        let message = match limit.and_then(|row| row.2) {
            Some(only) if only != action => {
                format!("{name} modifier does not apply to {action} action")
            }
            _ if rule.modifier(name).is_some() => format!("the rule has two {name} modifiers"),
            _ => {
                rule.modifiers.push(modifier);
                return Ok(());
            }
        };
        let fix = format!("remove (with {name})");
        Err(problem("invalid-modifier", message, fix))
    }
}
