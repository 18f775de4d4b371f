//! Runs regexes side by side, to find a text for each combination of them that can match.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind, PatternID};
use regex_syntax::hir::{Dot, Hir, Look};

use crate::sbpl::pattern::{PathMatching, Pattern};
use crate::sbpl::regex::repeated;

const MAX_AUTOMATON_BYTES: usize = 8 << 20;

/// How far a text is a name, or a path as the kernel sees one: absolute, without `//`, `.` or `..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PathSyntax {
    NameStart,
    Name,
    PathStart,
    Root,
    Slash,
    Dot,
    DotDot,
    Component,
    Invalid,
}

impl PathSyntax {
    pub fn start(is_path: bool) -> PathSyntax {
        if is_path {
            PathSyntax::PathStart
        } else {
            PathSyntax::NameStart
        }
    }

    pub fn after(self, text: &str) -> PathSyntax {
        text.chars().fold(self, PathSyntax::next)
    }

    fn next(self, c: char) -> PathSyntax {
        use PathSyntax::*;
        match (self, c) {
            (Invalid, _) | (_, '\0') => Invalid,
            (NameStart | Name, _) => Name,
            (PathStart, '/') => Root,
            (Component, '/') => Slash,
            (PathStart, _) | (_, '/') => Invalid,
            (Root | Slash, '.') => Dot,
            (Dot, '.') => DotDot,
            _ => Component,
        }
    }

    pub fn is_whole(self) -> bool {
        matches!(
            self,
            PathSyntax::Name | PathSyntax::Root | PathSyntax::Component
        )
    }
}

/// Every character that can make a difference, the most readable first.
pub struct Alphabet {
    chars: Vec<char>,
}

impl Alphabet {
    pub fn new<'p>(
        matching: PathMatching,
        patterns: impl Iterator<Item = &'p Pattern>,
    ) -> Alphabet {
        let mut named = BTreeSet::new();
        for pattern in patterns.filter(|pattern| !pattern.text.is_ascii()) {
            named.extend(
                matching
                    .key(&pattern.text)
                    .chars()
                    .filter(|c| !c.is_ascii()),
            );
        }
        let is_key = |c: &char| {
            let mut bytes = [0; 4];
            let text = c.encode_utf8(&mut bytes);
            matching.key(text) == *text
        };
        // For each length of encoding, one character that no pattern names.
        let unnamed = |first| (first..=char::MAX).find(|c| is_key(c) && !named.contains(c));
        let unnamed = ['α', '一', '\u{20000}'].into_iter().filter_map(unnamed);
        let mut ascii = Vec::from_iter(('\x01'..='\x7f').filter(is_key));
        ascii.sort_by_key(|&c| {
            let class = (
                !c.is_lowercase(),
                !c.is_alphanumeric(),
                !c.is_ascii_graphic(),
            );
            (c != 'x', class, c.is_control())
        });
        let chars = ascii
            .into_iter()
            .chain(unnamed)
            .chain(named.iter().copied());
        Alphabet {
            chars: chars.collect(),
        }
    }

    /// An ordinary character that leads from `stem` to none of the `inner` stems.
    pub fn leaving(&self, stem: &str, inner: &[&str]) -> char {
        let taken = Vec::from_iter(branches(inner, stem.len()).map(|(c, _)| c));
        let mut free = self.chars.iter().filter(|c| !taken.contains(c));
        *free
            .find(|c| !matches!(c, '/' | '.'))
            .expect("the alphabet has a character that no pattern names")
    }
}

/// Splits sorted stems, which are alike for `depth` bytes and go on, by their next character.
fn branches<'s>(
    mut stems: &'s [&'s str],
    depth: usize,
) -> impl Iterator<Item = (char, &'s [&'s str])> {
    std::iter::from_fn(move || {
        let c = stems.first()?[depth..].chars().next()?;
        let count = stems.partition_point(|stem| stem[depth..].starts_with(c));
        Some((c, stems.split_off(..count)?))
    })
}

type SearchState = (LazyStateID, PathSyntax);

/// Methods give `None` when the automaton or the steps outgrow their limit.
pub struct Automaton {
    dfa: DFA,
    cache: Cache,
    /// The alphabet, in classes of characters that lead to the same states.
    classes: Vec<Vec<char>>,
    /// For a list of states, from which of them each combination is reached, and by what text.
    explored: HashMap<Vec<SearchState>, Vec<(usize, String)>>,
}

impl Automaton {
    /// Each group counts as one regex that matches when any of its members does.
    pub fn new(groups: &[Vec<&Pattern>], alphabet: &Alphabet) -> Option<Automaton> {
        let whole_text = |group: &Vec<&Pattern>| {
            let anything = || repeated(Hir::dot(Dot::AnyByte), 0, None);
            let regexes = group.iter().filter_map(|pattern| pattern.regex.as_ref());
            let union = Hir::alternation(regexes.map(|regex| regex.hir.clone()).collect());
            Hir::concat(vec![anything(), union, anything(), Hir::look(Look::End)])
        };
        let config = thompson::Config::new().utf8(false);
        let nfa = thompson::Compiler::new()
            .configure(config.which_captures(WhichCaptures::None))
            .build_many_from_hir(&Vec::from_iter(groups.iter().map(whole_text)))
            .ok()?;
        // Clearing the cache would renumber the states, so a full cache is a failure.
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(MAX_AUTOMATON_BYTES)
            .minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
        Some(Automaton {
            classes: classes(&dfa, alphabet),
            cache: dfa.create_cache(),
            dfa,
            explored: HashMap::new(),
        })
    }

    /// For each combination of groups that matches in the region of `stem`, a text to append.
    pub fn suffixes(
        &mut self,
        stem: &str,
        inner: &[&str],
        syntax: PathSyntax,
        steps: &mut usize,
    ) -> Option<Vec<String>> {
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let start = self.dfa.start_state(&mut self.cache, &anchored).ok()?;
        let mut pending = vec![(String::new(), (self.read(start, stem)?, syntax), inner)];
        let (mut suffixes, mut combinations) = (Vec::new(), HashSet::new());
        let (mut exits, mut exit_texts, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        // Walks toward the inner stems, and records each text that diverges before one is reached.
        while let Some((text, state, ahead)) = pending.pop() {
            *steps = steps.checked_sub(self.classes.len())?;
            if !text.is_empty() && state.1.is_whole() && combinations.insert(self.matched(state)?) {
                suffixes.push(text.clone());
            }
            let (depth, mut taken) = (stem.len() + text.len(), Vec::new());
            for (c, stems) in branches(ahead, depth) {
                taken.push(c);
                if stems[0].len() > depth + c.len_utf8() {
                    pending.push((format!("{text}{c}"), self.step(state, c)?, stems));
                }
            }
            for class in 0..self.classes.len() {
                if let Some(&c) = self.classes[class].iter().find(|c| !taken.contains(c))
                    && let exit = self.step(state, c)?
                    && exit.1 != PathSyntax::Invalid
                    && seen.insert(exit)
                {
                    exits.push(exit);
                    exit_texts.push(format!("{text}{c}"));
                }
            }
        }
        if !self.explored.contains_key(&exits) {
            let found = self.explore(&exits, steps)?;
            self.explored.insert(exits.clone(), found);
        }
        let found = self.explored[&exits].iter();
        suffixes.extend(found.map(|(exit, rest)| format!("{}{rest}", exit_texts[*exit])));
        Some(suffixes)
    }

    /// Breadth first, so that each text is among the shortest.
    fn explore(
        &mut self,
        starts: &[SearchState],
        steps: &mut usize,
    ) -> Option<Vec<(usize, String)>> {
        let mut seen: HashSet<SearchState> = starts.iter().copied().collect();
        let starts = starts.iter().enumerate();
        let mut queue: VecDeque<_> = starts.map(|(at, &one)| (one, at, String::new())).collect();
        let (mut found, mut combinations) = (Vec::new(), HashSet::new());
        while let Some((state, start, text)) = queue.pop_front() {
            *steps = steps.checked_sub(self.classes.len())?;
            for class in 0..self.classes.len() {
                let c = self.classes[class][0];
                let next = self.step(state, c)?;
                if next.1 != PathSyntax::Invalid && seen.insert(next) {
                    queue.push_back((next, start, format!("{text}{c}")));
                }
            }
            if state.1.is_whole() && combinations.insert(self.matched(state)?) {
                found.push((start, text));
            }
        }
        Some(found)
    }

    fn read(&mut self, state: LazyStateID, text: &str) -> Option<LazyStateID> {
        let next = |state, byte| self.dfa.next_state(&mut self.cache, state, byte).ok();
        text.bytes().try_fold(state, next)
    }

    fn step(&mut self, (state, syntax): SearchState, c: char) -> Option<SearchState> {
        Some((
            self.read(state, c.encode_utf8(&mut [0; 4]))?,
            syntax.next(c),
        ))
    }

    /// The groups that match if the text ends here.
    fn matched(&mut self, (state, _): SearchState) -> Option<BTreeSet<PatternID>> {
        let end = self.dfa.next_eoi_state(&mut self.cache, state).ok()?;
        let count = match end.is_match() {
            true => self.dfa.match_len(&self.cache, end),
            false => 0,
        };
        let group = |index| self.dfa.match_pattern(&self.cache, end, index);
        Some((0..count).map(group).collect())
    }
}

fn classes(dfa: &DFA, alphabet: &Alphabet) -> Vec<Vec<char>> {
    let mut classes: Vec<(_, Vec<char>)> = Vec::new();
    for &c in &alphabet.chars {
        let mut bytes = [0; 4];
        c.encode_utf8(&mut bytes);
        let is_special = matches!(c, '/' | '.').then_some(c);
        let byte_classes = bytes.map(|byte| dfa.byte_classes().get(byte));
        let key = (byte_classes, c.len_utf8(), is_special);
        match classes.iter_mut().find(|(other, _)| *other == key) {
            Some((_, members)) => members.push(c),
            None => classes.push((key, vec![c])),
        }
    }
    classes.into_iter().map(|(_, members)| members).collect()
}
