# shellcheck shell=sh
# What the commands of docs/recipes.md must have done.

test "$(cat ~/page)" = served
# The registry serves the package only for the token, and `npm test` loads it.
test "$(cat tested)" = widget

echo "decoy@example.invalid $(cat ~/.ssh/id_ed25519.pub)" >~/signers
git -c gpg.ssh.allowedSignersFile=~/signers verify-commit main

test "$(git log -1 --format=%s fix)" = 'Start the fix'
test "$(git -C trees/spike branch --show-current)" = spike

# The review step passed for an unchanged policy, and must fail for a wider one.
printf '[network]\ndomains = ["example.invalid"]\n' >>sbgen.toml
sbgen diff base.toml sbgen.toml --fail-on wider || wider=$?
test "${wider:-0}" = 1
