//! Each client fetches from a listed name, over HTTP and HTTPS, and is refused an unlisted one.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use libtest_mimic::Trial;
use sbgen::internals::policy::{Policy, Target};
use sbgen::internals::sandbox::session::{self, Job, Run};
use sbgen::internals::sandbox::{Io, host_backend};
use sbgen::{Exit, Os};

use crate::harness::{find, search_path, trial};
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
    openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=app.test \
        -addext subjectAltName=DNS:app.test
    git init -q . && git init -q --bare copy.git && git add page
    git -c user.name=test -c user.email=test@app.test commit -qm page && git update-server-info";

pub fn trials() -> impl Iterator<Item = Trial> {
    CLIENTS.into_iter().map(|(tool, template, script)| {
        let name = format!("network::{tool}_reaches_listed_hosts_only");
        let tools = [tool, "openssl", "git", "python3"];
        trial(&name, &tools, move || fetch_with(template, script))
    })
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
        let env = [("HOME".into(), home.into()), ("PATH".into(), search_path())];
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
