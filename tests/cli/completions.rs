use crate::support::Scratch;

#[test]
fn each_shell_gets_a_script_that_knows_the_verbs() {
    for shell in ["bash", "zsh", "fish"] {
        let answer = Scratch::new().sbgen(&["completions", shell]);
        assert_eq!(answer.status, 0);
        assert!(answer.stdout.contains("completions"), "{shell}");
    }
}
