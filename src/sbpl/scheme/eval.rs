//! Evaluation: variables, calls and macros.

use super::forms::Special;
use super::heap::{FrameId, Pair, Result, Value};
use super::primitives::Primitive;
use super::{Interpreter, read};
use crate::sbpl::error::{Problem, misuse, past_limit, problem};
use crate::sbpl::language::{self, Builtin};
use crate::sbpl::operation::Operation;
use crate::text::CURLY_QUOTES;

const LIBRARY: &str = include_str!("library.scm");

/// Of calls that are not tail calls. It fits a 2 MiB stack in an unoptimised build.
const MAX_DEPTH: usize = 500;

/// A result, or the form whose value is the result, so that tail calls need no stack.
pub enum Evaluated {
    Done(Value),
    Tail(Pair, FrameId),
}

impl Interpreter<'_> {
    /// Evaluates the first item of a list.
    pub(super) fn eval_item(&mut self, item: Pair, scope: FrameId) -> Result<Value> {
        self.finish(Evaluated::Tail(item, scope))
    }

    pub(super) fn finish(&mut self, step: Evaluated) -> Result<Value> {
        let outer = self.here;
        let value = self.nested(|interpreter| interpreter.follow(step))?;
        self.here = outer;
        Ok(value)
    }

    pub(super) fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(past_limit("nested calls", MAX_DEPTH));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn follow(&mut self, mut step: Evaluated) -> Result<Value> {
        loop {
            let (item, scope) = match step {
                Evaluated::Done(value) => return Ok(value),
                Evaluated::Tail(item, scope) => (item, scope),
            };
            self.here = item.span.unwrap_or(self.here);
            self.heap.spend(1)?;
            step = match (item.car, self.heap.pair(item.car)) {
                (Value::Symbol(symbol), _) => Evaluated::Done(self.value_of(symbol, scope)?),
                (form, Some(call)) => self.call(form, call, scope)?,
                (value, None) => Evaluated::Done(value),
            };
        }
    }

    fn call(&mut self, form: Value, call: Pair, scope: FrameId) -> Result<Evaluated> {
        match self.eval_item(call, scope)? {
            Value::Special(special) => self.special(special, call.cdr, scope),
            Value::Macro(code, enclosing) => {
                let body = self.apply(Value::Lambda(code, enclosing), &[form])?;
                let expansion = self.finish(body)?;
                Ok(tail(expansion, scope))
            }
            Value::Unknown(_) => Ok(Evaluated::Done(self.skip_unknown())),
            function => {
                let arguments = self.arguments(function, call.cdr, scope)?;
                self.apply(function, &arguments)
            }
        }
    }

    fn arguments(
        &mut self,
        function: Value,
        mut list: Value,
        scope: FrameId,
    ) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        while let Some(item) = self.heap.pop(&mut list) {
            values.push(match (function, item.car) {
                (Value::Builtin(builtin), Value::Symbol(symbol)) => {
                    self.bare_word(builtin, values.is_empty(), symbol, item, scope)?
                }
                _ => self.eval_item(item, scope)?,
            });
        }
        Ok(values)
    }

    /// A symbol given to a rule, filter or modifier, where an unbound one has a better explanation.
    fn bare_word(
        &mut self,
        builtin: Builtin,
        is_first: bool,
        symbol: u32,
        item: Pair,
        scope: FrameId,
    ) -> Result<Value> {
        match (self.lookup(symbol, scope)?, builtin) {
            (Some(value), _) => Ok(value),
            (None, Builtin::Rule(_)) if is_first || self.gaps.is_empty() => {
                self.here = item.span.unwrap_or(self.here);
                Err(unknown_operation(&self.heap.name(symbol)))
            }
            (None, _) if builtin.takes_constants() => Ok(item.car),
            (None, _) => self.eval_item(item, scope),
        }
    }

    pub(super) fn apply(&mut self, function: Value, arguments: &[Value]) -> Result<Evaluated> {
        match function {
            Value::Lambda(code, enclosing) => {
                let mut body = Value::Pair(code);
                let parameters = self.part(&mut body)?.car;
                let scope = self.heap.new_scope(enclosing);
                self.bind(parameters, arguments, scope)?;
                self.sequence(body, scope)
            }
            Value::Primitive(primitive) => self.primitive(primitive, arguments),
            Value::Builtin(builtin) => self.builtin(builtin, arguments).map(Evaluated::Done),
            _ => Err(self.expected("a function", function)),
        }
    }

    fn bind(&mut self, mut parameters: Value, arguments: &[Value], scope: FrameId) -> Result<()> {
        let mut arguments = arguments.iter();
        while let Some(parameter) = self.heap.pop(&mut parameters) {
            let Some(&value) = arguments.next() else {
                let name = self.show(parameter.car);
                return Err(misuse(format!("the call has no argument for `{name}`")));
            };
            self.define(scope, parameter.car, value)?;
        }
        // As in TinyScheme, arguments beyond the parameters are ignored.
        if parameters != Value::Nil {
            let rest = self.heap.list(arguments.as_slice(), Value::Nil);
            self.define(scope, parameters, rest)?;
        }
        Ok(())
    }

    pub(super) fn define(&mut self, scope: FrameId, name: Value, value: Value) -> Result<()> {
        let Value::Symbol(symbol) = name else {
            return Err(self.expected("a name", name));
        };
        self.heap.define(scope, symbol, value);
        Ok(())
    }

    pub(super) fn sequence(&mut self, mut body: Value, scope: FrameId) -> Result<Evaluated> {
        while let Some(item) = self.heap.pop(&mut body) {
            if body == Value::Nil {
                return Ok(Evaluated::Tail(item, scope));
            }
            self.eval_item(item, scope)?;
        }
        Ok(Evaluated::Done(Value::Nil))
    }

    fn value_of(&mut self, symbol: u32, scope: FrameId) -> Result<Value> {
        match self.lookup(symbol, scope)? {
            Some(value) => Ok(value),
            None if self.gaps.is_empty() => Err(unbound(&self.heap.name(symbol))),
            None => Ok(Value::Unknown(self.heap.string_id(&self.heap.name(symbol)))),
        }
    }

    /// Predefined names are bound on first use, so a small profile pays for few of them.
    pub(super) fn lookup(&mut self, symbol: u32, scope: FrameId) -> Result<Option<Value>> {
        if let Some(value) = self.heap.variable(scope, symbol) {
            return Ok(Some(*value));
        }
        let name = self.heap.name(symbol);
        if &*name == "*import-path*" {
            return Ok(Some(self.import_path()));
        }
        let predefined = (language::predefined(&name, symbol))
            .or_else(|| Special::named(&name).map(Value::Special))
            .or_else(|| Primitive::named(&name).map(Value::Primitive));
        match predefined {
            Some(value) => self.heap.define(FrameId::Global, symbol, value),
            // A constant such as `DIRECTORY` is not defined either, and most profiles have one.
            None if !self.has_library && LIBRARY.contains(&format!("(define ({name}")) => {
                self.load_library()?
            }
            None => {}
        }
        Ok(self.heap.variable(scope, symbol).copied())
    }

    /// Makes each `(define (NAME ...) ...)` of the library, unless the profile has taken the name.
    fn load_library(&mut self) -> Result<()> {
        self.has_library = true;
        let library = read::read(&mut self.heap, LIBRARY, None);
        let mut definitions = library.map_err(|(problem, _)| problem)?;
        while let Some(definition) = self.heap.pop(&mut definitions) {
            let mut parts = definition.car;
            self.part(&mut parts)?;
            let (name, function) = self.function(parts, FrameId::Global, Value::Lambda)?;
            if let Value::Symbol(symbol) = name
                && self.heap.variable(FrameId::Global, symbol).is_none()
            {
                self.heap.define(FrameId::Global, symbol, function);
            }
        }
        Ok(())
    }
}

/// Goes on with a form that was computed, not written.
pub fn tail(form: Value, scope: FrameId) -> Evaluated {
    let item = Pair {
        car: form,
        cdr: Value::Nil,
        span: None,
    };
    Evaluated::Tail(item, scope)
}

pub fn unbound(name: &str) -> Problem {
    let fix = match language::nearest(name) {
        _ if name.starts_with(CURLY_QUOTES) => {
            "replace the curly quotes with straight ones".to_owned()
        }
        Some(near) => format!("define it, or write `{near}` if that was meant"),
        None => "define it before this line".to_owned(),
    };
    problem("unbound-name", format!("unbound variable: {name}"), fix)
}

fn unknown_operation(name: &str) -> Problem {
    let message = format!("`{name}` is not an operation, and one unknown name fails the profile");
    let fix = match Operation::nearest(name) {
        Some(near) => format!("write `{near}` if that was meant"),
        None => format!("remove it, or guard the rule with (when (defined? '{name}) ...)"),
    };
    problem("unknown-operation", message, fix)
}
