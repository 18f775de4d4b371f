//! Each client fetches from a listed name, over HTTP and HTTPS, and is refused an unlisted one.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use libtest_mimic::Trial;
use sbgen::internals::policy::{Policy, Target};
use sbgen::internals::sandbox::session::{self, Job, Run};
use sbgen::internals::sandbox::{Io, Outcome, host_backend};
use sbgen::{Exit, Os};

use crate::harness::{find, search_path, trial, trials};
use crate::support::Scratch;

const PAGE: &str = "served through the proxy";

/// The tool, its template, and a script that prints the page of the site at `$1`.
const CLIENTS: [(&str, &str, &str); 5] = [
    ("curl", "curl", "curl -fsS --cacert cert.pem $1/page"),
    (
        "git",
        "git",
        "git -c http.sslCAInfo=cert.pem --git-dir copy.git fetch -q $1/.git HEAD && \
         git --git-dir copy.git show FETCH_HEAD:page",
    ),
    (
        "node",
        "node",
        "NODE_EXTRA_CA_CERTS=cert.pem node -e \
         'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $1/page",
    ),
    (
        "python3",
        "python",
        "python3 -c 'import ssl, sys, urllib.request as r; \
         trust = ssl.create_default_context(cafile=\"cert.pem\"); \
         print(r.urlopen(sys.argv[1], context=trust).read())' $1/page",
    ),
    ("go", "go", "CGO_ENABLED=0 go run get.go $1/page"),
];

const SET_UP: &str = "
    openssl req -x509 -newkey rsa:2048 -nodes -keyout ca-key.pem -out ca.pem -subj /CN=authority \
        -addext keyUsage=critical,keyCertSign
    printf 'subjectAltName=DNS:app.test\nauthorityKeyIdentifier=keyid\n' >extensions
    openssl req -newkey rsa:2048 -nodes -keyout key.pem -subj /CN=app.test |
        openssl x509 -req -sha256 -CA ca.pem -CAkey ca-key.pem -set_serial 1 -extfile extensions >cert.pem
    cat ca.pem >>cert.pem
    git init -q . && git init -q --bare copy.git && git add page
    git -c user.name=test -c user.email=test@app.test commit -qm page && git update-server-info";

pub fn trials() -> impl Iterator<Item = Trial> {
    let others = trials! {
        "network":
        a_tools_own_proxy_setting_is_overridden ["openssl", "git", "python3", "npm"],
        an_https_url_is_fetched_from_a_verified_server_only ["openssl", "git", "python3"],
    };
    let clients = CLIENTS.into_iter().map(|(tool, template, script)| {
        let name = format!("network::{tool}_reaches_listed_hosts_only");
        let tools = [tool, "openssl", "git", "python3"];
        trial(&name, &tools, move || fetch_with(template, script))
    });
    clients.chain(others)
}

fn stdout(run: &Run) -> String {
    let Outcome { stdout, stderr, .. } = &run.outcome;
    assert_eq!(
        run.outcome.exit,
        Exit::Code(0),
        "{}",
        String::from_utf8_lossy(stderr)
    );
    String::from_utf8_lossy(stdout).into_owned()
}

fn a_tools_own_proxy_setting_is_overridden() {
    let site = Site::start();
    let url = format!("http://app.test:{}", site.http);
    site.scratch
        .write("../.gitconfig", "[http]\nproxy = http://127.0.0.1:9\n");
    assert!(stdout(&site.run("git", "git ls-remote $1/.git", &url)).contains("HEAD"));

    site.scratch.write(
        "../.npmrc",
        "https-proxy=http://127.0.0.1:9\nnoproxy=app.test\n",
    );
    let package = r#"{"name": "a", "dist-tags": {"latest": "1.2.3"},
        "versions": {"1.2.3": {"name": "a", "version": "1.2.3"}}}"#;
    site.scratch.write("a", package);
    let script = "npm view a version --registry $1 --fetch-retries 0 --no-update-notifier";
    assert_eq!(stdout(&site.run("node", script, &url)), "1.2.3\n");
}

/// As axios 1.7 asks for one.
fn an_https_url_is_fetched_from_a_verified_server_only() {
    let site = Site::start();
    let script = "python3 -c 'import http.client, os, sys
proxy = http.client.HTTPConnection(os.environ[\"https_proxy\"][7:])
proxy.request(\"GET\", sys.argv[1])
answer = proxy.getresponse()
print(answer.status, answer.read().decode())' $1/page";
    let get = |host| stdout(&site.run("python", script, &format!("https://{host}:{}", site.https)));
    let is_rejected = |answer: String| answer.starts_with("502") && answer.contains("certificate");

    assert_eq!(get("app.test"), format!("200 {PAGE}\n"));
    assert!(get("other.test").starts_with("403"));
    assert!(is_rejected(get("127.0.0.1")));
    site.scratch.write("ca.pem", "");
    assert!(is_rejected(get("app.test")));
}

fn fetch_with(template: &str, script: &str) {
    let site = Site::start();
    for (scheme, port) in [("http", site.http), ("https", site.https)] {
        let run = site.run(template, script, &format!("{scheme}://app.test:{port}"));
        let [stdout, stderr] =
            [&run.outcome.stdout, &run.outcome.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(stdout.contains(PAGE), "{scheme}: {stdout}{stderr}");
        assert_eq!(run.failures, []);
    }

    let endpoint = format!("other.test:{}", site.https);
    let run = site.run(template, script, &format!("https://{endpoint}"));
    assert_ne!(run.outcome.exit, Exit::Code(0));
    let denials = run.outcome.evidence.denials.into_iter();
    let targets: Vec<_> = denials
        .filter_map(|denial| Some(denial.target?.to_string()))
        .collect();
    assert_eq!(targets, [format!("remote:{endpoint}")]);
}

/// A workspace, and a server of its files that every name leads to.
struct Site {
    scratch: Scratch,
    server: Child,
    http: u16,
    https: u16,
}

impl Site {
    fn start() -> Site {
        let scratch = Scratch::new();
        scratch.write("page", PAGE);
        scratch.write("get.go", include_str!("get.go"));
        let outside = |tool: &str, script: &str| {
            let mut command = Command::new(find(tool).unwrap());
            command.args(["-c", script]).current_dir(&scratch.workspace);
            command.env_clear().env("PATH", search_path());
            command
        };
        let set_up = outside("sh", SET_UP).output().unwrap();
        assert!(set_up.status.success(), "{set_up:?}");
        let mut server = outside("python3", include_str!("site.py"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut ports = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut port = || ports.next().unwrap().unwrap().parse().unwrap();
        Site {
            http: port(),
            https: port(),
            scratch,
            server,
        }
    }

    fn run(&self, template: &str, script: &str, url: &str) -> Run {
        let Scratch {
            home, workspace, ..
        } = &self.scratch;
        let mut policy = Policy::from_templates([template]);
        let domains = ["app.test", "127.0.0.1"].map(|host| host.parse().unwrap());
        policy.flags.network.domains.extend(domains);
        let env = [
            ("HOME".into(), home.into()),
            ("PATH".into(), search_path()),
            ("SSL_CERT_FILE".into(), workspace.join("ca.pem").into()),
        ];
        let target = Target::with_env(Os::HOST, home, workspace, env.into()).unwrap();
        let job = Job {
            io: Io::Capture,
            resolver: Arc::new(|_| Ok(vec![Ipv4Addr::LOCALHOST.into()])),
            ..Job::new(["sh", "-c", script, "sh", url])
        };
        session::run(host_backend().as_ref(), &policy, &target, job).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.server.wait();
    }
}
