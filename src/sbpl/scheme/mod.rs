//! The Scheme that profiles are written in, without anything that writes a file or runs a program.

mod eval;
mod forms;
mod heap;
mod primitives;
mod read;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub(super) use heap::{BYTES_PER_STEP, Result, Value, store};
use heap::{CompactSpan, FrameId, Heap};

use super::error::{LIMIT, Problem, ProfileError, misuse, past_limit, problem};
use super::language::Collected;
use super::profile::{Gap, GapCause, Loader, Profile};
use super::span::{SourceFile, Span};
use super::token::quoted;
use crate::text;

const MAX_BYTES: usize = 16 << 20;
const MAX_IMPORT_DEPTH: usize = 32;
const SYSTEM_IMPORT_DIRS: [&str; 2] = ["/System/Library/Sandbox/Profiles", "/usr/share/sandbox"];
/// How the names of Apple's imports begin, to recognise a copy in another directory.
const SYSTEM_IMPORT_NAMES: [&str; 4] = ["system.sb", "bsd.sb", "dyld-support.sb", "com.apple."];
/// Stands in for a parameter that is needed and not set, so that one run finds them all.
const UNSET_VALUE: &str = "/unset";

/// The state of one profile's evaluation.
pub(super) struct Interpreter<'l> {
    pub loader: &'l Loader,
    pub heap: Heap,
    pub collected: Collected,
    files: Vec<Arc<SourceFile>>,
    gaps: Vec<Gap>,
    /// Each use of a parameter that is not set, where a string is needed.
    unset: Vec<(Rc<str>, Span)>,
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
    let mut interpreter = Interpreter {
        loader,
        heap: Heap::default(),
        collected: Collected::default(),
        files: Vec::new(),
        gaps: Vec::new(),
        unset: Vec::new(),
        importing: Vec::new(),
        here: CompactSpan::default(),
        depth: 0,
        has_library: false,
    };
    let mut errors = interpreter.run_file(file, max_errors);
    errors.splice(..0, interpreter.unset_parameters());
    let rules = interpreter.collected.rules;
    let profile = Profile::new(rules, interpreter.gaps, interpreter.files, loader.matching);
    (profile, errors)
}

impl Interpreter<'_> {
    fn run_file(&mut self, file: Arc<SourceFile>, max_errors: usize) -> Vec<ProfileError> {
        let mut forms = match self.read_file(file) {
            Ok(forms) => forms,
            Err(problem) => return vec![self.error(problem)],
        };
        let mut errors = Vec::new();
        while let Some(form) = self.heap.pop(&mut forms) {
            let (unset, rules) = (self.unset.len(), self.collected.rules.len());
            let result = self.eval_item(form, FrameId::Global);
            if self.unset.len() > unset {
                // The form's rules and errors depend on `UNSET_VALUE`, so they are not reported.
                self.collected.rules.truncate(rules);
                if result.is_err() {
                    return errors;
                }
            }
            let Err(problem) = result else {
                continue;
            };
            // After a failed definition or import, later errors would only be its consequences.
            let head = self.heap.pair(form.car).map_or(Value::Nil, |pair| pair.car);
            let is_rule = self.heap.is_symbol(head, "allow") || self.heap.is_symbol(head, "deny");
            let is_fatal = !is_rule || problem.code == LIMIT;
            errors.push(self.error(problem));
            if is_fatal || errors.len() >= max_errors {
                return errors;
            }
        }
        if self.collected.version.is_none() && self.gaps.is_empty() {
            self.here = CompactSpan::default();
            let fix = "start the profile with (version 1)";
            errors.push(self.error(problem("no-version", "no version specified", fix)));
        }
        errors
    }

    fn unset_parameters(&self) -> Option<ProfileError> {
        let span = self.unset.first()?.1.clone();
        let mut seen = HashSet::new();
        let names = self.unset.iter().map(|(name, _)| &**name);
        let problem = needs_parameters(&Vec::from_iter(names.filter(|name| seen.insert(*name))));
        Some(ProfileError { problem, span })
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
            self.note_gap(GapCause::MissingImport(name.to_owned()));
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
        let (here, unset) = (self.here, self.unset.len());
        self.importing.push(identity);
        let result = self.run_import(SourceFile::new(&path.to_string_lossy(), &text));
        self.importing.pop();
        match result {
            // macOS loads its own files, so the fault is this evaluator's.
            Err(problem)
                if is_apples(&path) && problem.code != LIMIT && self.unset.len() == unset =>
            {
                let error = format!("line {}: {}", self.span().line(), problem.message);
                self.here = here;
                let name = name.to_owned();
                self.note_gap(GapCause::UnloadedImport { name, error });
                Ok(())
            }
            other => other,
        }
    }

    fn run_import(&mut self, file: Arc<SourceFile>) -> Result<()> {
        let mut forms = self.read_file(file)?;
        while let Some(form) = self.heap.pop(&mut forms) {
            self.eval_item(form, FrameId::Global)?;
        }
        Ok(())
    }

    /// `*import-path*`, by which a file tells whether it is being imported.
    fn import_path(&mut self) -> Value {
        let path = self.importing.last().map(|path| path.to_string_lossy());
        path.map_or(Value::Bool(false), |path| self.heap.string(&path))
    }

    pub fn note_gap(&mut self, cause: GapCause) {
        self.gaps.push(Gap {
            position: self.collected.rules.len(),
            span: self.span(),
            cause,
        });
    }

    /// Gives up on the current form, which needs a missing import and may have held rules.
    pub fn skip_unknown(&mut self) -> Value {
        self.note_gap(GapCause::EarlierGap);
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
        let id = match value {
            Value::String(id) => id,
            Value::Unset(name) => {
                self.unset.push((self.heap.text(name), self.span()));
                return Ok(UNSET_VALUE.into());
            }
            _ => return Err(self.expected("a string", value)),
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
        needs_parameters(&[&self.heap.text(name)])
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

fn is_apples(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    SYSTEM_IMPORT_DIRS.iter().any(|dir| file.starts_with(dir))
        || SYSTEM_IMPORT_NAMES
            .iter()
            .any(|start| name.starts_with(start))
}

fn needs_parameters(names: &[&str]) -> Problem {
    let message = match names {
        [name] => format!("the profile needs the parameter {name}, which is not set"),
        _ => format!(
            "the profile needs the parameters {}, which are not set",
            names.join(", ")
        ),
    };
    let flags = names
        .iter()
        .map(|name| format!(" -D {}=VALUE", text::shell_word(name)));
    problem(
        "unset-parameter",
        message,
        format!("pass{}", String::from_iter(flags)),
    )
}
