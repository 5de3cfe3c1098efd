//! What the registry client sends, to a mock of a registry that needs a bearer token.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use evenkeel::engine::Digest;
use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Server, assert_fails, succeed};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::following::{until_in_sync, until_out_of_sync};
use crate::support::{evenkeel, eventually, start_server, write};

/// This is `user:secret` in Base64.
const LOGIN: &str = "dXNlcjpzZWNyZXQ=";

#[derive(Clone, Debug, Default)]
struct Request {
    /// The method and the path.
    line: String,
    host: String,
    authorization: String,
    body: String,
}

struct Response {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

fn ok(body: impl Into<Vec<u8>>) -> Response {
    Response { status: 200, headers: String::new(), body: body.into() }
}

fn with_header(status: u16, header: &str) -> Response {
    Response { status, headers: format!("{header}\r\n"), body: Vec::new() }
}

/// An HTTP server on loopback that notes each request.
struct Mock {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Mock {
    fn start(answer: impl Fn(&Request) -> Response + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let is_stopping = Arc::new(AtomicBool::new(false));

        let noted = requests.clone();
        let stop = is_stopping.clone();
        let thread = std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten().take_while(|_| !stop.load(SeqCst)) {
                let Some(request) = read_request(&socket) else { continue };
                let Response { status, headers, body } = answer(&request);
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n"
                );
                let body = if request.line.starts_with("HEAD") { &[] } else { &body[..] };
                noted.lock().unwrap().push(request);
                let _ = socket.write_all(&[head.as_bytes(), body].concat());
            }
        });
        Self { address, requests, is_stopping, thread: Some(thread) }
    }

    fn count(&self, start: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.line.starts_with(start)).count()
    }

    fn reference(&self) -> String {
        format!("oci://{}/team/own", self.address)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
        let _ = self.thread.take().unwrap().join();
    }
}

fn read_request(socket: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(socket);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let mut request = Request { line: lines.next()?, ..Request::default() };
    let mut length = 0;
    for line in lines {
        let (name, value) = line.split_once(": ")?;
        match name {
            "host" => request.host = value.into(),
            "authorization" => request.authorization = value.into(),
            "content-length" => length = value.parse().ok()?,
            _ => {}
        }
    }
    reader.take(length).read_to_string(&mut request.body).ok()?;
    Some(request)
}

fn manifest(component: &[u8]) -> String {
    let layer =
        json!({"mediaType": "application/wasm", "digest": Digest::of(component), "size": component.len()});
    json!({"layers": [layer]}).to_string()
}

fn serve_artifact(request: &Request, component: &[u8]) -> Response {
    if !request.line.contains("/manifests/") {
        return ok(component);
    }
    let manifest = manifest(component);
    let headers = format!("docker-content-digest: {}\r\n", Digest::of(manifest.as_bytes()));
    Response { headers, ..ok(manifest) }
}

/// Answers as a token service does, or as a registry does to a request that lacks the token.
fn demand_token(request: &Request) -> Option<Response> {
    let has_scope =
        |text: &str| text.contains("service=mock") && text.contains("repository%3Ateam%2Fown%3Apull");
    if request.line.starts_with("GET /token?") && has_scope(&request.line) {
        let is_known = request.authorization == format!("Basic {LOGIN}");
        Some(ok(json!({"token": if is_known { "granted" } else { "anonymous" }}).to_string()))
    } else if request.line.starts_with("POST /token") && has_scope(&request.body) {
        let is_known = request.body.contains("grant_type=refresh_token&refresh_token=refresh&");
        Some(ok(json!({"token": "", "access_token": if is_known { "granted" } else { "no" }}).to_string()))
    } else if request.authorization == "Bearer granted" {
        None
    } else {
        let bearer =
            format!(r#"Bearer realm="http://{}/token",service="mock",scope="a:b:pull,push""#, request.host);
        Some(with_header(401, &format!("www-authenticate: Basic realm=\"x\"\r\nwww-authenticate: {bearer}")))
    }
}

fn inspect(registry: &Mock, files: &TempDir, docker_config: &Value) -> Command {
    write(files, "config.json", format!("\u{feff}{docker_config}\r\n"));
    let mut command = evenkeel();
    command.args(["policy", "inspect", &registry.reference()]).env("DOCKER_CONFIG", files.path());
    command
}

fn login_to(registry: &Mock, entry: Value) -> Value {
    json!({"auths": {registry.address.to_string(): entry}})
}

#[test]
fn a_bearer_token_is_fetched_with_whatever_docker_has_stored() {
    let component = Guest::poller("own").build();
    let registry = Mock::start(move |request| {
        demand_token(request).unwrap_or_else(|| serve_artifact(request, &component))
    });
    let files = tempfile::tempdir().unwrap();

    for entry in [
        json!({"auth": LOGIN}),
        json!({"auth": LOGIN, "identitytoken": ""}),
        json!({"auth": LOGIN, "username": "", "password": ""}),
        json!({"auth": "", "identitytoken": "refresh"}),
    ] {
        assert!(succeed(&mut inspect(&registry, &files, &login_to(&registry, entry))).contains("own"));
    }
    assert_eq!([registry.count("GET /token"), registry.count("POST /token")], [3, 1]);

    for (config, message) in [
        (json!({}), "access is denied; run `docker login"),
        (json!({"credsStore": "absent"}), "`docker-credential-absent` cannot be run"),
        (json!({"credHelpers": {registry.address.to_string(): "gone"}}), "`docker-credential-gone`"),
        (login_to(&registry, json!({"auth": "!"})), "config.json"),
    ] {
        assert_fails(&mut inspect(&registry, &files, &config), 2, message);
    }
}

#[test]
fn a_registry_that_redirects_for_ever_fails_the_pull() {
    let registry = Mock::start(|_| with_header(307, "location: /again"));
    let files = tempfile::tempdir().unwrap();
    let output = inspect(&registry, &files, &json!({})).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && error.contains("it redirects more than 10 times"), "{error}");
}

#[test]
fn a_redirect_gets_the_credentials_only_at_the_same_origin() {
    let component = Guest::poller("own").build();
    let blob = component.clone();
    let wants_login = Arc::new(AtomicBool::new(false));
    let store_wants_login = wants_login.clone();
    let store = Mock::start(move |request| {
        let demand = demand_token(request).filter(|_| store_wants_login.load(SeqCst));
        demand.unwrap_or_else(|| ok(blob.clone()))
    });

    let store_address = store.address;
    let registry = Mock::start(move |request| match demand_token(request) {
        Some(response) => response,
        None if request.line.contains("/blobs/") => {
            with_header(307, &format!("location: http://{store_address}/blob"))
        }
        None if request.line.contains("/v2/") => with_header(307, "location: /moved/manifests/latest"),
        None => serve_artifact(request, &component),
    });
    let files = tempfile::tempdir().unwrap();
    let config = login_to(&registry, json!({"auth": LOGIN}));

    succeed(&mut inspect(&registry, &files, &config));
    wants_login.store(true, SeqCst);
    assert_fails(&mut inspect(&registry, &files, &config), 2, "access is denied");

    let seen = store.requests.lock().unwrap().clone();
    assert!(seen.len() == 2 && seen.iter().all(|request| request.authorization.is_empty()), "{seen:?}");
}

/// Waits until a host that follows a tag of this registry has done some more rounds.
async fn some_rounds(registry: &Mock) {
    let before = registry.count("HEAD");
    eventually("three rounds", || registry.count("HEAD") >= before + 3).await;
}

fn poller_name(host: &Server) -> Value {
    host.json(&["policy", "status"])["poller"]["active"]["name"].take()
}

#[tokio::test]
async fn a_followed_digest_is_asked_for_once_a_tag_by_head_and_a_busy_registry_is_left_alone() {
    let bound = Guest::poller("bound").build();
    let digest = Digest::of(manifest(&bound).as_bytes());
    let pinned = Mock::start(move |request| serve_artifact(request, &bound));

    // With no component, the registry is at its rate limit.
    let published = Arc::new(Mutex::new(Some(Guest::poller("one").build())));
    let served = published.clone();
    let tagged = Mock::start(move |request| match &*served.lock().unwrap() {
        Some(component) => serve_artifact(request, component),
        None => with_header(429, "retry-after: 600"),
    });

    let files = tempfile::tempdir().unwrap();
    let entry = |source: String| format!("[[policy]]\nhook = 'poller'\nsource = '{source}'\n");
    let entries =
        entry(tagged.reference()) + &entry(format!("{}@{digest}", pinned.reference())) + "queue = 'a'\n";
    let path = write(&files, "policies.toml", &entries);
    let flags = ["--follow", path.to_str().unwrap(), "--set=policies.follow_interval=100ms"];

    let host = start_server(&flags);
    until_in_sync(&host).await;
    let host = host.kill_and_restart(&flags);
    until_in_sync(&host).await;
    some_rounds(&tagged).await;
    assert_eq!([pinned.count(""), tagged.count("GET")], [2, 2], "a manifest and a blob from each");

    *published.lock().unwrap() = Some(Guest::poller("two").build());
    eventually("the tag's new version", || poller_name(&host) == "two").await;

    *published.lock().unwrap() = None;
    until_out_of_sync(&host, "source", "after 600 s").await;
    let asked = tagged.count("");
    write(&files, "policies.toml", entries + "memory_mib = 16");
    let bound_memory = || {
        host.json(&["policy", "status"])["poller"]["bindings"][0]["active"]["budgets"]["memory_bytes"].take()
    };
    eventually("another round", || bound_memory() == 16 << 20).await;
    assert_eq!([pinned.count(""), tagged.count("")], [2, asked]);
    assert_eq!(poller_name(&host), "two");
}
