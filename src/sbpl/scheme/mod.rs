//! The Scheme that profiles are written in, without anything that writes a file or runs a program.

mod eval;
mod forms;
mod heap;
mod primitives;
mod read;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use heap::{CompactSpan, FrameId, Heap};
pub(super) use heap::{Result, Value, store};

use super::error::{LIMIT, Problem, ProfileError, misuse, past_limit, problem};
use super::language::Collected;
use super::profile::{Gap, Loader, Profile};
use super::span::{SourceFile, Span};
use super::token::quoted;
use crate::text;

const MAX_BYTES: usize = 16 << 20;
const MAX_IMPORT_DEPTH: usize = 32;
const SYSTEM_IMPORT_DIRS: [&str; 2] = ["/System/Library/Sandbox/Profiles", "/usr/share/sandbox"];

/// The state of one profile's evaluation.
pub(super) struct Machine<'l> {
    pub loader: &'l Loader,
    pub heap: Heap,
    pub collected: Collected,
    files: Vec<Arc<SourceFile>>,
    gaps: Vec<Gap>,
    /// The imports that are being evaluated, outermost first.
    importing: Vec<PathBuf>,
    /// The innermost form of the profile's own that is being evaluated. A failure leaves it set.
    here: CompactSpan,
    depth: usize,
    has_library: bool,
}

/// Evaluates a profile. After a faulty rule it carries on, until it has `max_errors`.
pub(super) fn run(
    loader: &Loader,
    file: Arc<SourceFile>,
    max_errors: usize,
) -> (Profile, Vec<ProfileError>) {
    let mut machine = Machine {
        loader,
        heap: Heap::default(),
        collected: Collected::default(),
        files: Vec::new(),
        gaps: Vec::new(),
        importing: Vec::new(),
        here: CompactSpan::default(),
        depth: 0,
        has_library: false,
    };
    let errors = machine.run_file(file, max_errors);
    let rules = machine.collected.rules;
    let profile = Profile::new(rules, machine.gaps, machine.files, loader.matching);
    (profile, errors)
}

impl Machine<'_> {
    fn run_file(&mut self, file: Arc<SourceFile>, max_errors: usize) -> Vec<ProfileError> {
        let mut forms = match self.read_file(file) {
            Ok(forms) => forms,
            Err(problem) => return vec![self.error(problem)],
        };
        let mut errors = Vec::new();
        while let Some(form) = self.heap.pop(&mut forms) {
            let Err(problem) = self.eval_item(form, FrameId::Global) else {
                continue;
            };
            // What follows a failed definition or import would only fail in its turn.
            let head = self.heap.pair(form.car).map_or(Value::Nil, |pair| pair.car);
            let is_rule = self.heap.is_symbol(head, "allow") || self.heap.is_symbol(head, "deny");
            let is_fatal = !is_rule || problem.code == LIMIT;
            errors.push(self.error(problem));
            if is_fatal || errors.len() >= max_errors {
                return errors;
            }
        }
        if !self.collected.has_version && self.gaps.is_empty() {
            self.here = CompactSpan::default();
            let fix = "start the profile with (version 1)";
            errors.push(self.error(problem("no-version", "no version specified", fix)));
        }
        errors
    }

    fn read_file(&mut self, file: Arc<SourceFile>) -> Result<Value> {
        let id = store(&mut self.files, file.clone());
        let read = match self.files.iter().map(|file| file.text.len()).sum::<usize>() {
            0..=MAX_BYTES => read::read(&mut self.heap, &file.text, Some(id)),
            _ => Err((past_limit("bytes, with its imports", MAX_BYTES), 0..0)),
        };
        read.map_err(|(problem, bytes)| {
            self.here = CompactSpan {
                file: id,
                start: bytes.start as u32,
                end: bytes.end as u32,
            };
            problem
        })
    }

    pub fn import(&mut self, name: &str) -> Result<()> {
        // Reading the disk is counted as many steps.
        self.heap.spend(2000)?;
        let own_dirs = self.loader.import_dirs.iter().cloned();
        let dirs = own_dirs.chain(SYSTEM_IMPORT_DIRS.map(PathBuf::from));
        let Some(path) = dirs.map(|dir| dir.join(name)).find(|path| path.is_file()) else {
            self.note_gap(Some(name.to_owned()));
            return Ok(());
        };
        let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
        if self.importing.contains(&identity) {
            let message = format!("{} imports itself", quoted(name));
            return Err(problem("import", message, "remove one import of the cycle"));
        }
        if self.importing.len() >= MAX_IMPORT_DEPTH {
            return Err(past_limit("nested imports", MAX_IMPORT_DEPTH));
        }
        let text = text::read_file(&path)
            .map_err(|error| problem("import", error, "import a readable SBPL file"))?;
        let mut forms = self.read_file(SourceFile::new(&path.to_string_lossy(), &text))?;
        self.importing.push(identity);
        while let Some(form) = self.heap.pop(&mut forms) {
            self.eval_item(form, FrameId::Global)?;
        }
        self.importing.pop();
        Ok(())
    }

    fn note_gap(&mut self, import: Option<String>) {
        self.gaps.push(Gap {
            position: self.collected.rules.len(),
            span: self.span(),
            import,
        });
    }

    /// Gives up on the current form, which needs a missing import and may have held rules.
    pub fn skip_unknown(&mut self) -> Value {
        self.note_gap(None);
        let text = self.form_text();
        Value::Unknown(self.heap.string_id(&text))
    }

    /// The current form's source, on one line.
    pub fn form_text(&mut self) -> String {
        let span = self.span();
        self.heap.count_bytes(span.bytes.len());
        span.text()
    }

    pub fn span(&self) -> Span {
        Span {
            file: self.files[self.here.file as usize].clone(),
            bytes: self.here.start as usize..self.here.end as usize,
        }
    }

    fn error(&self, problem: Problem) -> ProfileError {
        let span = self.span();
        ProfileError { problem, span }
    }

    pub fn string(&mut self, value: Value) -> Result<Rc<str>> {
        let Value::String(id) = value else {
            return Err(self.expected("a string", value));
        };
        let text = self.heap.text(id);
        self.heap.count_bytes(text.len());
        self.heap.spend(0).map(|()| text)
    }

    pub fn integer(&self, value: Value) -> Result<i64> {
        match value {
            Value::Integer(number) => Ok(number),
            _ => Err(self.expected("a number", value)),
        }
    }

    pub fn expected(&self, wanted: &str, value: Value) -> Problem {
        let Value::Unset(name) = value else {
            return misuse(format!("expected {wanted}, got {}", self.show(value)));
        };
        let name = self.heap.text(name);
        let flag = text::shell_word(&name);
        let message = format!("the profile needs the parameter {name}, which is not set");
        problem("unset-parameter", message, format!("pass -D {flag}=VALUE"))
    }

    /// A simple value as it is written, and any other by its kind.
    pub fn show(&self, value: Value) -> String {
        match value {
            Value::Nil => "()".to_owned(),
            Value::Bool(true) => "#t".to_owned(),
            Value::Bool(false) | Value::Unset(_) => "#f".to_owned(),
            Value::Integer(number) => number.to_string(),
            Value::Char(c) => format!("#\\{c}"),
            Value::String(id) => quoted(&self.heap.text(id)),
            Value::Symbol(id) => self.heap.name(id).to_string(),
            Value::Unknown(id) => self.heap.text(id).to_string(),
            Value::Operation(operation) => operation.to_string(),
            Value::Filter(id) => self.collected.filters[id as usize].to_string(),
            Value::Modifier(_) => "a modifier".to_owned(),
            Value::Pair(_) => "a list".to_owned(),
            _ => "a function".to_owned(),
        }
    }
}
