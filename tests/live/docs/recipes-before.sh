# shellcheck shell=sh
# What docs/recipes.md takes for granted: a Node project, a registry with a token and an ssh agent.
# DEV_PORT and REGISTRY_PORT are free ports, which the page's own addresses are replaced with.

git config --global user.name Decoy
git config --global user.email decoy@example.invalid
git init -q -b main
cat >package.json <<'END'
{"name": "app", "version": "1.0.0", "scripts": {"dev": "node dev.js", "test": "node test.js"}}
END
cat >dev.js <<END
const server = require("http").createServer((_, answer) => answer.end("served", () => server.close()));
server.listen($DEV_PORT, "127.0.0.1");
setTimeout(() => process.exit(1), 60000).unref();
END
cat >test.js <<'END'
require("fs").writeFileSync("tested", require("@corp/widget"));
END
printf 'format = 2\nextends = ["node"]\n' >sbgen.toml
git add . && git commit -qm First
git update-ref refs/remotes/origin/main HEAD

mkdir -p ~/registry/package
echo '{"name": "@corp/widget", "version": "1.0.0"}' >~/registry/package/package.json
echo 'module.exports = "widget";' >~/registry/package/index.js
tar -czf ~/registry/widget.tgz -C ~/registry package
export NPM_TOKEN=decoy-token
node - ~/registry/widget.tgz >/dev/null 2>&1 <<END &
const dist = {tarball: "http://127.0.0.1:$REGISTRY_PORT/widget.tgz"};
const versions = {"1.0.0": {name: "@corp/widget", version: "1.0.0", dist}};
require("http").createServer((request, answer) => {
  if (request.headers.authorization != "Bearer $NPM_TOKEN") return answer.writeHead(401).end();
  if (request.url == "/widget.tgz") return answer.end(require("fs").readFileSync(process.argv[2]));
  answer.end(JSON.stringify({name: "@corp/widget", "dist-tags": {latest: "1.0.0"}, versions}));
}).listen($REGISTRY_PORT, "127.0.0.1");
END
registry=$!

mkdir -m 700 ~/.ssh
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
eval "$(ssh-agent -s)"

# The browser. The dev server ends once it has answered.
curl -s --retry 60 --retry-delay 1 --retry-all-errors -o ~/page "http://127.0.0.1:$DEV_PORT/" &
browser=$!
trap 'kill "$registry" "$SSH_AGENT_PID" "$browser" 2>/dev/null || :' EXIT
ssh-add -q ~/.ssh/id_ed25519
curl -s --retry 20 --retry-delay 1 --retry-connrefused "http://127.0.0.1:$REGISTRY_PORT/"
