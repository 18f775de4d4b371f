//! Values and variables. All live in arenas, so nothing is freed recursively or leaks in a cycle.

use std::collections::HashMap;
use std::rc::Rc;

use super::forms::Special;
use super::primitives::Primitive;
use crate::sbpl::error::{Problem, misuse, past_limit};
use crate::sbpl::language::Builtin;
use crate::sbpl::operation::Operation;

/// Each form that is read or evaluated is a step, and so is handling `BYTES_PER_STEP` of text.
const MAX_STEPS: usize = 5_000_000;
pub const BYTES_PER_STEP: usize = 32;

pub type Result<T> = std::result::Result<T, Problem>;

/// The numbers are indices into an arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Nil,
    Bool(bool),
    Integer(i64),
    Char(char),
    String(u32),
    Symbol(u32),
    Pair(u32),
    /// `(PARAMETERS BODY...)` and the scope in which it was made.
    Lambda(u32, FrameId),
    Macro(u32, FrameId),
    Special(Special),
    Primitive(Primitive),
    Builtin(Builtin),
    Operation(Operation),
    Filter(u32),
    Modifier(u32),
    /// The `#f` of a parameter that was not given, with the string of its name.
    Unset(u32),
    /// What depends on an import that was not found, with the string of its source.
    Unknown(u32),
}

impl Value {
    pub fn is_true(self) -> bool {
        !matches!(self, Value::Bool(false) | Value::Unset(_))
    }

    /// Scheme's `eqv?`. An unset parameter is the same as `#f`.
    pub fn is_same(self, other: Value) -> bool {
        self == other || !(self.is_true() || other.is_true())
    }
}

/// Bytes of one of the loaded files.
#[derive(Clone, Copy, Debug, Default)]
pub struct CompactSpan {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy)]
pub struct Pair {
    pub car: Value,
    pub cdr: Value,
    /// Where `car` was written, if the profile wrote it.
    pub span: Option<CompactSpan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameId {
    Global,
    Local(u32),
}

struct Frame {
    variables: Vec<(u32, Value)>,
    outer: FrameId,
}

#[derive(Default)]
pub struct Heap {
    pairs: Vec<Pair>,
    strings: Vec<Rc<str>>,
    /// Each symbol's name and global value.
    symbols: Vec<(Rc<str>, Option<Value>)>,
    symbol_ids: HashMap<Rc<str>, u32>,
    frames: Vec<Frame>,
    steps: usize,
}

/// Adds `item` to an arena. The limit on steps keeps every index small.
pub fn store<T>(arena: &mut Vec<T>, item: T) -> u32 {
    arena.push(item);
    arena.len() as u32 - 1
}

impl Heap {
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        match self.steps > MAX_STEPS {
            true => Err(past_limit("evaluation steps", MAX_STEPS)),
            false => Ok(()),
        }
    }

    /// Counts the handling of text. The limit is checked at the next step.
    pub fn count_bytes(&mut self, length: usize) {
        self.steps += 1 + length / BYTES_PER_STEP;
    }

    pub fn cons(&mut self, car: Value, cdr: Value, span: Option<CompactSpan>) -> Value {
        self.steps += 1;
        Value::Pair(store(&mut self.pairs, Pair { car, cdr, span }))
    }

    pub fn list(&mut self, items: &[Value], tail: Value) -> Value {
        let items = items.iter().rev();
        items.fold(tail, |rest, &item| self.cons(item, rest, None))
    }

    pub fn pair(&self, value: Value) -> Option<Pair> {
        match value {
            Value::Pair(id) => Some(self.pairs[id as usize]),
            _ => None,
        }
    }

    /// Takes the first pair off `list`.
    pub fn pop(&self, list: &mut Value) -> Option<Pair> {
        self.pair(*list).inspect(|pair| *list = pair.cdr)
    }

    pub fn items(&mut self, mut list: Value) -> Result<Vec<Value>> {
        let items: Vec<_> = std::iter::from_fn(|| Some(self.pop(&mut list)?.car)).collect();
        self.spend(items.len())?;
        match list {
            Value::Nil => Ok(items),
            _ => Err(misuse("expected a list")),
        }
    }

    pub fn string(&mut self, text: &str) -> Value {
        Value::String(self.string_id(text))
    }

    pub fn string_id(&mut self, text: &str) -> u32 {
        self.count_bytes(text.len());
        store(&mut self.strings, text.into())
    }

    pub fn text(&self, string: u32) -> Rc<str> {
        self.strings[string as usize].clone()
    }

    pub fn symbol(&mut self, name: &str) -> u32 {
        if let Some(&id) = self.symbol_ids.get(name) {
            return id;
        }
        let name = Rc::<str>::from(name);
        let id = store(&mut self.symbols, (name.clone(), None));
        self.symbol_ids.insert(name, id);
        id
    }

    pub fn name(&self, symbol: u32) -> Rc<str> {
        self.symbols[symbol as usize].0.clone()
    }

    pub fn is_symbol(&self, value: Value, name: &str) -> bool {
        matches!(value, Value::Symbol(id) if *self.symbols[id as usize].0 == *name)
    }

    pub fn new_scope(&mut self, outer: FrameId) -> FrameId {
        let variables = Vec::new();
        FrameId::Local(store(&mut self.frames, Frame { variables, outer }))
    }

    pub fn define(&mut self, scope: FrameId, symbol: u32, value: Value) {
        self.steps += 1;
        match scope {
            FrameId::Global => self.symbols[symbol as usize].1 = Some(value),
            FrameId::Local(id) => self.frames[id as usize].variables.push((symbol, value)),
        }
    }

    pub fn variable(&mut self, mut scope: FrameId, symbol: u32) -> Option<&mut Value> {
        while let FrameId::Local(id) = scope {
            let frame = &self.frames[id as usize];
            self.steps += frame.variables.len() / 16 + usize::from(frame.outer != FrameId::Global);
            if let Some(at) = frame.variables.iter().rposition(|both| both.0 == symbol) {
                return Some(&mut self.frames[id as usize].variables[at].1);
            }
            scope = frame.outer;
        }
        self.symbols[symbol as usize].1.as_mut()
    }
}
