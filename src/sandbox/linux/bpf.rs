//! Decision trees over a system call, compiled to the classic BPF that seccomp runs.
//!
//! seccompiler cannot ask for a user notification and allows a filter only one action, and
//! libseccomp would be a C library to install.

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

/// The kernel's `struct sock_filter`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

/// Some bits of a 32-bit word in the kernel's `struct seccomp_data`, on a little-endian machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    offset: u32,
    mask: u32,
}

impl Word {
    pub const NUMBER: Word = Word::at(0);
    pub const ARCHITECTURE: Word = Word::at(4);

    const fn at(offset: u32) -> Word {
        Word { offset, mask: !0 }
    }

    /// The low half: all that the kernel reads of an `int`.
    pub const fn argument(index: usize) -> Word {
        Word::at(16 + 8 * index as u32)
    }

    pub const fn high_half(self) -> Word {
        Word::at(self.offset + 4)
    }

    pub const fn masked(self, mask: i32) -> Word {
        let mask = mask.cast_unsigned();
        Word { mask, ..self }
    }

    /// The tree of the case that equals this word, or `otherwise`.
    pub fn select(self, cases: impl IntoIterator<Item = (u32, Tree)>, otherwise: &Tree) -> Tree {
        let mut cases: Vec<_> = cases.into_iter().collect();
        cases.sort_by_key(|(value, _)| *value);
        self.search(cases, otherwise)
    }

    /// `zero` if none of this word's bits is set, else `otherwise`.
    pub fn if_zero(self, zero: Tree, otherwise: Tree) -> Tree {
        self.branch(JUMP_IF_EQUAL, 0, zero, otherwise)
    }

    pub fn if_at_least(self, value: u32, then: Tree, otherwise: Tree) -> Tree {
        self.branch(JUMP_IF_AT_LEAST, value, then, otherwise)
    }

    /// A binary search: the kernel runs the filter for every call number when it is installed.
    fn search(self, mut cases: Vec<(u32, Tree)>, otherwise: &Tree) -> Tree {
        if cases.len() <= 8 {
            let try_case = |rest, (value, tree)| self.branch(JUMP_IF_EQUAL, value, tree, rest);
            return cases.into_iter().fold(otherwise.clone(), try_case);
        }
        let upper = cases.split_off(cases.len() / 2);
        let pivot = upper[0].0;
        let (upper, lower) = (self.search(upper, otherwise), self.search(cases, otherwise));
        self.if_at_least(pivot, upper, lower)
    }

    fn branch(self, jump: u16, value: u32, then: Tree, otherwise: Tree) -> Tree {
        Tree::Branch {
            word: self,
            jump,
            value,
            arms: Box::new([then, otherwise]),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Tree {
    /// A `SECCOMP_RET_` value.
    Return(u32),
    Branch {
        word: Word,
        jump: u16,
        value: u32,
        arms: Box<[Tree; 2]>,
    },
}

impl Tree {
    pub fn compile(&self) -> Vec<Instruction> {
        let mut program = Vec::new();
        self.emit(None, &mut program);
        program.reverse();
        program
    }

    /// Appends in reverse order, so that the length of each jump is known.
    fn emit(&self, loaded: Option<Word>, program: &mut Vec<Instruction>) {
        let plain = |code, operand| Instruction {
            code,
            if_true: 0,
            if_false: 0,
            operand,
        };
        let (word, mut test, [then, otherwise]) = match self {
            Tree::Return(action) => return program.push(plain(RETURN, *action)),
            Tree::Branch {
                word,
                jump,
                value,
                arms,
            } => (*word, plain(*jump, *value), &**arms),
        };
        otherwise.emit(Some(word), program);
        let before = program.len();
        then.emit(Some(word), program);
        let length = program.len() - before;
        match u8::try_from(length) {
            Ok(length) => test.if_false = length,
            Err(_) => {
                program.push(plain(JUMP, length as u32));
                test.if_true = 1;
            }
        }
        program.push(test);
        if loaded != Some(word) {
            program.extend((word.mask != !0).then(|| plain(AND, word.mask)));
            program.push(plain(LOAD, word.offset));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interpret(program: &[Instruction], number: u32, first_argument: u32) -> u32 {
        let (mut next, mut accumulator) = (0, 0);
        loop {
            let Instruction { code, operand, .. } = program[next];
            let branch = |taken| match taken {
                true => usize::from(program[next].if_true),
                false => usize::from(program[next].if_false),
            };
            match code {
                LOAD => accumulator = [number, 0, 0, 0, first_argument][operand as usize / 4],
                AND => accumulator &= operand,
                JUMP => next += operand as usize,
                JUMP_IF_EQUAL => next += branch(accumulator == operand),
                JUMP_IF_AT_LEAST => next += branch(accumulator >= operand),
                _ => return operand,
            }
            next += 1;
        }
    }

    #[test]
    fn a_tree_too_large_for_short_jumps_decides_every_case() {
        let by_flag = |number| {
            let flag = Word::argument(0).masked(0b10);
            flag.if_zero(Tree::Return(number), Tree::Return(number + 1000))
        };
        let cases = (0..400).step_by(2).map(|number| (number, by_flag(number)));
        let program = Word::NUMBER.select(cases, &Tree::Return(9999)).compile();
        for number in 0..400 {
            let expected = match number % 2 {
                0 => [number, number + 1000],
                _ => [9999; 2],
            };
            let found = [0b101, 0b110].map(|flags| interpret(&program, number, flags));
            assert_eq!(found, expected);
        }
    }
}
