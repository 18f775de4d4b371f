//! On a terminal, a command behaves as it does without the launcher.

use libtest_mimic::Trial;
use nix::sys::signal::{SIGUSR1, kill};
use nix::unistd::Pid;

use super::terminal::Terminal;
use crate::harness::trial;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";

/// Says `got-LINE` for each line, once it has said `up-2`.
const ECHO: &str = "echo up-$((1+1)); while read line; do echo got-$line; done";

pub fn trials() -> Vec<Trial> {
    let test = |name: &str, tools: &[&str], test: fn(&mut Terminal)| {
        let tools = [&["bash"], tools].concat();
        trial(&format!("launcher::terminal::{name}"), &tools, move || {
            test(&mut Terminal::new())
        })
    };
    vec![
        test("keeps_its_name", &[], keeps_its_name),
        test("raw_mode", &[], raw_mode),
        test("resize", &[], resize),
        test("new_terminals", &["python3"], new_terminals),
        test("ctrl_c_arrives_once", &["python3"], ctrl_c_arrives_once),
        test(
            "ctrl_c_ends_a_calling_loop",
            &[],
            ctrl_c_ends_a_calling_loop,
        ),
        test(
            "ctrl_c_reaches_a_new_group",
            &["python3"],
            ctrl_c_reaches_a_new_group,
        ),
        test("ctrl_z_and_fg", &["python3"], ctrl_z_and_fg),
        test("ctrl_z_can_be_ignored", &[], ctrl_z_can_be_ignored),
        test(
            "a_command_suspends_its_job",
            &[],
            a_command_suspends_its_job,
        ),
        test("a_background_read_stops", &[], a_background_read_stops),
        test("a_pipeline_shares_it", &[], a_pipeline_shares_it),
        test("bash_has_job_control", &[], |terminal| {
            has_job_control(terminal, "bash --norc --noediting")
        }),
        test("zsh_has_job_control", &["zsh"], |terminal| {
            has_job_control(terminal, "zsh -f +Z")
        }),
        test("sh_has_job_control", &[], |terminal| {
            has_job_control(terminal, "sh")
        }),
    ]
}

/// The launcher, once `script` has said `ready`.
fn start_python(terminal: &mut Terminal, script: &str) -> Pid {
    terminal.scratch.write("script.py", script);
    terminal.enter("sh -c 'echo $$ >pid; exec $SBGEN run --template python -- python3 script.py'");
    terminal.expect("ready");
    let launcher = std::fs::read_to_string(terminal.scratch.workspace.join("pid")).unwrap();
    Pid::from_raw(launcher.trim().parse().unwrap())
}

fn keeps_its_name(terminal: &mut Terminal) {
    let line =
        r#"$SBGEN run -- sh -c "test \$(tty) = $(tty) && echo x >$(tty) && echo y >/dev/tty""#;
    terminal.enter(line).status(0);
}

fn raw_mode(terminal: &mut Terminal) {
    let script = "stty raw -echo; echo up-$((1+1)); key=$(head -c 1 | od -An -tx1); stty sane; echo key $key";
    terminal
        .enter(&format!("$SBGEN run -- sh -c '{script}'"))
        .expect("up-2");
    terminal.press(CTRL_C).expect("key 03").status(0);
}

fn resize(terminal: &mut Terminal) {
    let script = r#"trap "stty size; exit" WINCH; echo up-$((1+1)); while :; do sleep 0.1; done"#;
    terminal
        .enter(&format!("$SBGEN run -- sh -c '{script}'"))
        .expect("up-2");
    terminal.resize(33, 144).expect("33 144").prompt();
}

fn new_terminals(terminal: &mut Terminal) {
    let script = "import os; m, s = os.openpty(); open(os.ttyname(s), 'w').write('x'); assert os.read(m, 1) == b'x'";
    terminal
        .enter(&format!(
            "$SBGEN run --template python -- python3 -c \"{script}\""
        ))
        .status(0);
}

/// Each signal writes a byte to the wakeup pipe. A forwarded copy would be there before SIGUSR1.
fn ctrl_c_arrives_once(terminal: &mut Terminal) {
    let script = "import os, signal
read, write = os.pipe()
os.set_blocking(write, False)
signal.set_wakeup_fd(write)
for number in signal.SIGINT, signal.SIGUSR1:
    signal.signal(number, lambda *_: None)
print('ready', flush=True)
count = 0
while os.read(read, 1)[0] == signal.SIGINT:
    count += 1
    print('seen', flush=True)
print('interrupts:', count)";
    let launcher = start_python(terminal, script);
    terminal.press(CTRL_C).expect("seen");
    kill(launcher, SIGUSR1).unwrap();
    terminal.expect("interrupts: 1").status(0);
}

fn ctrl_c_ends_a_calling_loop(terminal: &mut Terminal) {
    terminal.scratch.write("greeting", "ready");
    terminal.scratch.write(
        "loop",
        "for _ in 1 2 3; do $SBGEN run -- cat greeting -; done",
    );
    terminal
        .enter("bash loop")
        .expect("ready")
        .press(CTRL_C)
        .status(130);
}

/// As `timeout` makes one.
fn ctrl_c_reaches_a_new_group(terminal: &mut Terminal) {
    let script = "import os, time; os.setpgid(0, 0); print('up-%d' % 2); time.sleep(600)";
    terminal.enter(&format!(
        "$SBGEN run --template python -- python3 -c \"{script}\""
    ));
    terminal.expect("up-2").press(CTRL_C).status(130);
}

/// Until the launcher has run again after `fg`, Ctrl-Z stops it at once and not after the command.
/// A person is never that fast; this test waits for a signal to pass through it.
fn ctrl_z_and_fg(terminal: &mut Terminal) {
    let script = "import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print('ready', flush=True)
while line := os.read(0, 64):
    signal.sigwait([signal.SIGUSR1])
    os.write(1, b'got-' + line)";
    let launcher = start_python(terminal, script);
    for round in 0..20 {
        terminal.press(CTRL_Z).expect("Stopped").prompt();
        terminal.enter("fg").enter(&round.to_string());
        kill(launcher, SIGUSR1).unwrap();
        terminal.expect(&format!("got-{round}"));
    }
    terminal.press(CTRL_D).status(0);
}

fn ctrl_z_can_be_ignored(terminal: &mut Terminal) {
    terminal
        .enter(&format!("$SBGEN run -- sh -c 'trap \"\" TSTP; {ECHO}'"))
        .expect("up-2");
    terminal.press(CTRL_Z).enter("one").expect("got-one");
    terminal.press(CTRL_D).status(0);
}

/// As an editor does on Ctrl-Z in raw mode; here with a script between the shell and the launcher.
fn a_command_suspends_its_job(terminal: &mut Terminal) {
    let script = "$SBGEN run -- sh -c 'kill -TSTP 0; echo resumed'; echo finished";
    terminal.scratch.write("wrapper", script);
    terminal.enter("sh wrapper").expect("Stopped").prompt();
    terminal
        .enter("fg")
        .expect("resumed")
        .expect("finished")
        .status(0);
}

fn a_background_read_stops(terminal: &mut Terminal) {
    terminal.enter("set -b").prompt();
    terminal
        .enter(&format!("$SBGEN run -- sh -c '{ECHO}' &"))
        .expect("Stopped");
    terminal.enter("fg").enter("one").expect("got-one");
    terminal.press(CTRL_D).status(0);
}

/// As a pager does, the other end reads the terminal while the sandbox runs.
fn a_pipeline_shares_it(terminal: &mut Terminal) {
    let pager = "read first; echo up-$((1+1)); read key </dev/tty; echo $first-$key";
    terminal
        .enter(&format!("$SBGEN run -- yes | sh -c '{pager}'"))
        .expect("up-2");
    terminal.enter("q").expect("y-q").status(0);
}

/// The script around it has no job control, so it depends on getting the terminal back.
fn has_job_control(terminal: &mut Terminal, shell: &str) {
    let run = format!("$SBGEN run --template zsh -- env PS1='inside> ' {shell} -i");
    terminal.scratch.write(
        "wrapper",
        format!("{run}; echo left-$?; read line; echo then-$line"),
    );
    terminal.scratch.write("echo", ECHO);
    terminal.enter("sh wrapper").expect("inside> ");
    terminal
        .enter("sh echo")
        .expect("up-2")
        .press(CTRL_Z)
        .expect("inside> ");
    terminal.enter("fg").enter("one").expect("got-one");
    terminal.press(CTRL_C).expect("inside> ");
    terminal.enter("exit 7").expect("left-7");
    terminal.enter("two").expect("then-two").status(0);
}
