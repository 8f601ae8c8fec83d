//! The registry and the control socket.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};
use servery_supervisor::Problem;
use servery_supervisor::control::{Client, Controlled, Name, Registration, Registry};

struct Fake(mpsc::Sender<()>);

impl Controlled for Fake {
    fn status(&self) -> Value {
        json!(7)
    }

    fn stop(&self) {
        self.0.send(()).unwrap();
    }

    fn restart(&self) -> Result<(), Problem> {
        Err(Problem::new("bad code"))
    }
}

fn register(path: &Path) -> Result<(Registration, mpsc::Receiver<()>), Problem> {
    let (sender, stops) = mpsc::channel();
    Ok((Registration::new(Registry::open(path.into())?, "api".parse()?, Fake(sender))?, stops))
}

#[test]
fn a_server_answers_and_is_stopped_once() {
    let temp = tempfile::tempdir().unwrap();
    // Longer than the address of a socket can be.
    let path = temp.path().join("x".repeat(120));
    let (registration, stops) = register(&path).unwrap();
    let registry = Registry::open(path).unwrap();
    let client = Client { registry: &registry, name: "api".parse().unwrap() };
    assert_eq!(client.status(), Ok(7));
    assert_eq!(client.restart(), Ok(Err(Problem::new("bad code"))));
    let waiting = [client.stop().unwrap(), client.stop().unwrap()];
    registration.end(0);
    registration.end(1);
    drop(registration);
    assert_eq!(waiting.map(|stop| stop.wait(Duration::from_secs(1), || {})), [Some(1); 2]);
    assert_eq!(stops.try_iter().count(), 1);
    assert_eq!(client.restart().unwrap_err().message, "no server named api is running");
}

/// Seeded noise, a request that is cut short or unknown, and one that is far too long.
fn garbage() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(8);
    let noise = (0..30).map(|_| (0..random.usize(1..2000)).map(|_| random.u8(..)).collect());
    let long = [&[b' '; 1 << 20][..], b"\"Stop\"x\n"].concat();
    noise.chain([b"\"Stop\"".into(), b"\"Halt\"\n".into(), long]).collect()
}

#[test]
fn a_server_hangs_up_on_garbage_and_answers_the_next_client() {
    let temp = tempfile::tempdir().unwrap();
    let path = temp.path().join("names");
    let (_registration, stops) = register(&path).unwrap();
    let _silent = UnixStream::connect(path.join("api.sock")).unwrap();
    for bytes in garbage() {
        let mut stream = UnixStream::connect(path.join("api.sock")).unwrap();
        // It may hang up before it has read everything.
        _ = stream.write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
    }
    let registry = Registry::open(path).unwrap();
    assert_eq!(Client { registry: &registry, name: "api".parse().unwrap() }.status(), Ok(7));
    assert_eq!(stops.try_iter().count(), 0);
}

#[test]
fn a_client_reports_an_answer_that_is_garbage() {
    let temp = tempfile::tempdir().unwrap();
    let registry = Registry::open(temp.path().join("names")).unwrap();
    let listener = UnixListener::bind(registry.path().join("api.sock")).unwrap();
    std::thread::spawn(move || {
        for (bytes, stream) in garbage().into_iter().zip(listener.incoming().flatten()) {
            BufReader::new(&stream).skip_until(b'\n').unwrap();
            _ = (&stream).write_all(&bytes);
        }
    });
    let client = Client { registry: &registry, name: "api".parse().unwrap() };
    for _ in garbage() {
        assert_eq!(client.status::<u8>().unwrap_err().message, "the answer of api cannot be read");
    }
}

#[test]
fn a_stale_record_is_replaced_and_a_live_one_is_not() {
    let temp = tempfile::tempdir().unwrap();
    let path = temp.path().join("names");
    let registry = Registry::open(path.clone()).unwrap();
    drop(UnixListener::bind(path.join("api.sock")).unwrap());
    assert_eq!(registry.names(), []);
    let _first = register(&path).unwrap();
    assert_eq!(register(&path).err().unwrap().message, "a server named api is already running");
    assert_eq!(registry.names(), ["api".parse().unwrap()]);
}

#[test]
fn names_cannot_leave_the_directory() {
    for name in ["", "..", "a/b", "/a", ".a", "-a", "a b", "a\n", "a\0", &"a".repeat(65)] {
        assert!(name.parse::<Name>().is_err(), "{name:?}");
    }
}

#[test]
fn a_directory_that_others_can_reach_is_refused() {
    let temp = tempfile::tempdir().unwrap();
    let (real, link) = (temp.path().join("real"), temp.path().join("link"));
    Registry::open(real.clone()).unwrap();
    symlink(&real, &link).unwrap();
    assert!(Registry::open(link).is_err());
    fs::set_permissions(&real, Permissions::from_mode(0o755)).unwrap();
    assert!(Registry::open(real).unwrap_err().message.ends_with("with mode 0700"));
}
