//! The calls that are put to the admission policy: what their requests say, and the edit of their priority.
//!
//! The edit leaves every other byte as it is. A decoder would drop the fields that it does not know.

use evenkeel_policy::admission::{Admitted, Details, Kind, MAX_TEXT_BYTES, Observation, OwnPriority, cut};
use prost::encoding::{self, WireType};

use super::fields::{Fields, Malformed, Value};

/// The numbers of the fields that lead from a request to a value. It is empty if the request has no such value.
type Path = &'static [u32];

const NAMESPACE: Path = &[1];
// The fields of Temporal's `Priority`.
const PRIORITY_KEY: u32 = 1;
const FAIRNESS_KEY: u32 = 2;
const FAIRNESS_WEIGHT: u32 = 3;
/// A request starts one piece of work. One that claims to start more than this is not edited.
const MAX_EDITS: usize = 8;
/// The most that the edits of one request add. Each is a key of 64 bytes and two numbers, and longer lengths.
pub(crate) const MAX_GROWTH_BYTES: usize = MAX_EDITS * 128;

/// Where one method's request has what the policy is shown.
#[derive(Clone, Copy)]
pub(crate) struct ClientMethod {
    pub(crate) name: &'static str,
    kind: Kind,
    id: Path,
    type_name: Path,
    queue: Path,
    identity: Path,
    request_id: Path,
    priority: Path,
    /// The request adds work only if it has one of these. A method that always does has none.
    only_with: &'static [Path],
}

const fn method(name: &'static str, kind: Kind) -> ClientMethod {
    ClientMethod {
        name,
        kind,
        id: &[],
        type_name: &[],
        queue: &[],
        identity: &[],
        request_id: &[],
        priority: &[],
        only_with: &[],
    }
}

const START: ClientMethod = ClientMethod {
    id: &[2],
    type_name: &[3, 1],
    queue: &[4, 1],
    identity: &[9],
    request_id: &[10],
    priority: &[27],
    ..method("StartWorkflowExecution", Kind::Start)
};
const SCHEDULE: ClientMethod = ClientMethod {
    id: &[2],
    type_name: &[3, 2, 1, 2, 1],
    queue: &[3, 2, 1, 3, 1],
    identity: &[5],
    request_id: &[6],
    priority: &[3, 2, 1, 16],
    ..method("CreateSchedule", Kind::Start)
};

/// A test compares these with the descriptors in the official Python SDK.
pub(crate) const CLIENT_METHODS: &[ClientMethod] = &[
    START,
    ClientMethod { name: "SignalWithStartWorkflowExecution", priority: &[26], ..START },
    ClientMethod {
        id: &[2, 1, 2],
        type_name: &[2, 1, 3, 1],
        queue: &[2, 1, 4, 1],
        identity: &[2, 1, 9],
        request_id: &[2, 2, 5, 1, 1],
        priority: &[2, 1, 27],
        ..method("ExecuteMultiOperation", Kind::Start)
    },
    ClientMethod {
        id: &[4],
        type_name: &[5, 1],
        queue: &[6, 1],
        identity: &[2],
        request_id: &[3],
        priority: &[18],
        ..method("StartActivityExecution", Kind::Start)
    },
    ClientMethod {
        id: &[4],
        type_name: &[7],
        identity: &[2],
        request_id: &[3],
        ..method("StartNexusOperationExecution", Kind::Start)
    },
    SCHEDULE,
    ClientMethod { name: "UpdateSchedule", ..SCHEDULE },
    // Pausing a schedule must always be possible, as must cancelling or terminating in a batch.
    ClientMethod {
        id: &[2],
        identity: &[4],
        request_id: &[5],
        only_with: &[&[3, 1], &[3, 2]],
        ..method("PatchSchedule", Kind::Start)
    },
    ClientMethod { id: &[3], only_with: &[&[11], &[14]], ..method("StartBatchOperation", Kind::Signal) },
    ClientMethod {
        id: &[2, 1],
        identity: &[9],
        request_id: &[5],
        ..method("ResetWorkflowExecution", Kind::Start)
    },
    ClientMethod {
        id: &[2, 1],
        identity: &[5],
        request_id: &[6],
        ..method("SignalWorkflowExecution", Kind::Signal)
    },
    ClientMethod {
        id: &[2, 1],
        identity: &[5, 1, 2],
        request_id: &[5, 1, 1],
        ..method("UpdateWorkflowExecution", Kind::Update)
    },
    ClientMethod { id: &[2, 1], ..method("QueryWorkflow", Kind::Query) },
    method("ListWorkflowExecutions", Kind::List),
    method("ListOpenWorkflowExecutions", Kind::List),
    method("ListClosedWorkflowExecutions", Kind::List),
    method("ListArchivedWorkflowExecutions", Kind::List),
    method("ScanWorkflowExecutions", Kind::List),
    method("CountWorkflowExecutions", Kind::List),
    method("ListActivityExecutions", Kind::List),
    method("CountActivityExecutions", Kind::List),
    method("ListNexusOperationExecutions", Kind::List),
    method("CountNexusOperationExecutions", Kind::List),
    method("ListSchedules", Kind::List),
    method("CountSchedules", Kind::List),
    method("ListBatchOperations", Kind::List),
];

/// What a request says.
pub(crate) struct ClientCall<'a> {
    pub(crate) seen: Observation,
    /// What the retries of this call have in common. It may be empty.
    pub(crate) request_id: &'a [u8],
}

impl ClientMethod {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        CLIENT_METHODS.iter().find(|method| method.name == name)
    }

    /// Reads a request into `details`. Returns `None` if this request is not one for the policy.
    pub(crate) fn read<'a>(
        &self,
        message: &'a [u8],
        mut details: Details,
    ) -> Result<Option<ClientCall<'a>>, Malformed> {
        let mut is_for_policy = self.only_with.is_empty();
        for path in self.only_with {
            visit(message, path, &mut |_| is_for_policy = true)?;
        }
        if !is_for_policy {
            return Ok(None);
        }

        details.id = text_at(message, self.id)?;
        details.type_name = text_at(message, self.type_name)?;
        details.queue = text_at(message, self.queue)?;
        details.identity = text_at(message, self.identity)?;
        details.priority = self.own_priority(message)?;

        let mut seen = Observation::new(self.kind, self.name, text_at(message, NAMESPACE)?, details);
        seen.size_bytes = message.len() as u32;
        Ok(Some(ClientCall { seen, request_id: bytes_at(message, self.request_id)? }))
    }

    fn own_priority(&self, message: &[u8]) -> Result<OwnPriority, Malformed> {
        let mut own = OwnPriority::default();
        let mut is_malformed = false;
        visit(message, self.priority, &mut |priority| {
            for field in Fields(priority) {
                match field.map(|field| (field.number, field.value, field.raw.last_chunk())) {
                    Ok((PRIORITY_KEY, Value::Varint(key), _)) => own.priority = (key as i32).max(0) as u32,
                    Ok((FAIRNESS_KEY, Value::Bytes(key), _)) => own.fairness_key = shown(key),
                    Ok((FAIRNESS_WEIGHT, Value::Fixed, Some(bytes))) => {
                        own.fairness_weight = f32::from_le_bytes(*bytes)
                    }
                    Ok(_) => {}
                    Err(Malformed) => is_malformed = true,
                }
            }
        })?;
        if is_malformed { Err(Malformed) } else { Ok(own) }
    }

    /// Whether these terms change a request that [`ClientMethod::read`] has read.
    pub(crate) fn needs_edit(&self, message: &[u8], own: &OwnPriority, terms: &Admitted) -> bool {
        let differs = terms.priority.is_some_and(|priority| priority != own.priority)
            || terms.fairness_key.as_ref().is_some_and(|key| *key != own.fairness_key)
            || terms.fairness_weight.is_some_and(|weight| weight != own.fairness_weight);
        let Some((_, to_work)) = self.priority.split_last() else { return false };

        let mut pieces_of_work = usize::from(to_work.is_empty());
        let counted = visit(message, to_work, &mut |_| pieces_of_work += 1);
        differs && counted.is_ok() && (1..=MAX_EDITS).contains(&pieces_of_work)
    }

    /// Appends a request that needs an edit, with the priority of these terms.
    pub(crate) fn write_with(&self, message: &[u8], terms: &Admitted, out: &mut Vec<u8>) {
        write_edited(message, self.priority, terms, out);
    }
}

/// Shows `found` each text or message at a path. A repeated message is merged, so each repeat is looked into.
fn visit<'a>(message: &'a [u8], path: &[u32], found: &mut impl FnMut(&'a [u8])) -> Result<(), Malformed> {
    let Some((&number, rest)) = path.split_first() else { return Ok(()) };
    for field in Fields(message) {
        let field = field?;
        // Protobuf takes a field of the wrong type for an unknown one.
        match field.value {
            Value::Bytes(bytes) if field.number == number && rest.is_empty() => found(bytes),
            Value::Bytes(bytes) if field.number == number => visit(bytes, rest, found)?,
            _ => {}
        }
    }
    Ok(())
}

/// Returns the last bytes at a path, which are those that count. They are empty if there are none.
pub(crate) fn bytes_at<'a>(message: &'a [u8], path: &[u32]) -> Result<&'a [u8], Malformed> {
    let mut last: &[u8] = &[];
    visit(message, path, &mut |bytes| last = bytes)?;
    Ok(last)
}

fn text_at(message: &[u8], path: &[u32]) -> Result<String, Malformed> {
    bytes_at(message, path).map(shown)
}

/// Temporal takes names that are not UTF-8, so such a name must not get a call past the policy.
fn shown(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]);
    cut(&text, MAX_TEXT_BYTES).into()
}

fn write_edited(message: &[u8], path: &[u32], terms: &Admitted, out: &mut Vec<u8>) {
    let Some((&number, rest)) = path.split_first() else { return };
    let mut priority = Vec::new();
    for field in Fields(message).flatten() {
        match field.value {
            Value::Bytes(old) if field.number == number && rest.is_empty() => {
                keep_unset_parts(old, terms, &mut priority)
            }
            Value::Bytes(inner) if field.number == number => {
                let mut edited = Vec::with_capacity(inner.len() + MAX_GROWTH_BYTES);
                write_edited(inner, rest, terms, &mut edited);
                write_message(number, &edited, out);
            }
            _ => out.extend_from_slice(field.raw),
        }
    }

    if rest.is_empty() {
        write_set_parts(terms, &mut priority);
        write_message(number, &priority, out);
    }
}

fn keep_unset_parts(old: &[u8], terms: &Admitted, out: &mut Vec<u8>) {
    let is_set = |number| match number {
        PRIORITY_KEY => terms.priority.is_some(),
        FAIRNESS_KEY => terms.fairness_key.is_some(),
        FAIRNESS_WEIGHT => terms.fairness_weight.is_some(),
        _ => false,
    };
    out.extend(Fields(old).flatten().filter(|field| !is_set(field.number)).flat_map(|field| field.raw));
}

fn write_set_parts(terms: &Admitted, out: &mut Vec<u8>) {
    if let Some(priority) = &terms.priority {
        encoding::uint32::encode(PRIORITY_KEY, priority, out);
    }
    if let Some(key) = &terms.fairness_key {
        encoding::string::encode(FAIRNESS_KEY, key, out);
    }
    if let Some(weight) = &terms.fairness_weight {
        encoding::float::encode(FAIRNESS_WEIGHT, weight, out);
    }
}

fn write_message(number: u32, message: &[u8], out: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, out);
    encoding::encode_varint(message.len() as u64, out);
    out.extend_from_slice(message);
}

#[cfg(test)]
mod tests {
    use evenkeel_testbed::protobuf::{edit, field, find, number_field};
    use evenkeel_wire::workflow::Priority;
    use fastrand::Rng;
    use prost::Message;

    use super::*;

    fn unknown_fields(rng: &mut Rng) -> Vec<u8> {
        let one = |_| match rng.bool() {
            true => field(rng.u32(100..5000), vec![rng.u8(..); rng.usize(..300)]),
            false => number_field(rng.u32(100..5000), rng.u64(..)),
        };
        (0..2).flat_map(one).collect()
    }

    /// Wraps the innermost message in those on the path, each with fields around it.
    fn nested(rng: &mut Rng, path: &[u32], innermost: Vec<u8>) -> Vec<u8> {
        let wrap = |inner, &number| [unknown_fields(rng), field(number, inner), unknown_fields(rng)].concat();
        path.iter().rev().fold(innermost, wrap)
    }

    #[test]
    fn an_edited_request_differs_only_in_its_priority() {
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let method = rng
                .choice(
                    CLIENT_METHODS.iter().filter(|method| !method.priority.is_empty()).collect::<Vec<_>>(),
                )
                .unwrap();
            let (&number, to_work) = method.priority.split_last().unwrap();

            let own = Priority {
                priority_key: rng.i32(0..3),
                fairness_key: "k".repeat(rng.usize(..3)),
                fairness_weight: rng.u8(..3).into(),
            };
            let own = if rng.bool() { own } else { Priority::default() };
            let future_part = if own == Priority::default() { Vec::new() } else { unknown_fields(rng) };
            let own_field = if future_part.is_empty() {
                Vec::new()
            } else {
                field(number, [own.encode_to_vec(), future_part.clone()].concat())
            };
            let work = [unknown_fields(rng), own_field, unknown_fields(rng)].concat();
            let request = nested(rng, to_work, work);

            let terms = Admitted {
                priority: rng.bool().then(|| rng.u32(..6)),
                fairness_key: Some("t".repeat(rng.usize(1..=64))),
                fairness_weight: rng.bool().then_some(2.5),
                ..Admitted::default()
            };
            let seen = method.read(&request, Details::default()).unwrap().unwrap().seen;
            assert_eq!(seen.priority().fairness_weight, own.fairness_weight, "seed {seed}");
            assert!(method.needs_edit(&request, &seen.priority(), &terms), "seed {seed}");
            let mut edited = Vec::new();
            method.write_with(&request, &terms, &mut edited);

            let without_priority = |message: &[u8]| {
                edit(message, to_work, &|work| {
                    Fields(work)
                        .flatten()
                        .filter(|field| field.number != number)
                        .flat_map(|field| field.raw.to_vec())
                        .collect()
                })
            };
            assert_eq!(without_priority(&edited), without_priority(&request), "seed {seed}");
            let written = find(&edited, method.priority).concat();
            let expected = Priority {
                priority_key: terms.priority.map_or(own.priority_key, |priority| priority as i32),
                fairness_key: terms.fairness_key.clone().unwrap(),
                fairness_weight: terms.fairness_weight.unwrap_or(own.fairness_weight),
            };
            assert_eq!(Priority::decode(&written[..]).unwrap(), expected, "seed {seed}");
            assert!(
                future_part.is_empty() || written.windows(future_part.len()).any(|part| part == future_part),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_request_that_claims_to_start_much_is_not_edited() {
        let method = ClientMethod::named("ExecuteMultiOperation").unwrap();
        let terms = Admitted { priority: Some(1), ..Admitted::default() };
        let needs_edit = |starts| {
            method.needs_edit(&field(2, field(1, [])).repeat(starts), &OwnPriority::default(), &terms)
        };
        assert_eq!([0, 1, MAX_EDITS, MAX_EDITS + 1].map(needs_edit), [false, true, true, false]);
    }

    #[test]
    fn a_pause_and_a_termination_in_a_batch_are_not_for_the_policy() {
        let is_for_policy = |name, request: Vec<u8>| {
            ClientMethod::named(name).unwrap().read(&request, Details::default()).unwrap().is_some()
        };
        assert!(is_for_policy("PatchSchedule", field(3, field(1, []))));
        assert!(!is_for_policy("PatchSchedule", field(3, field(3, "paused"))));
        assert!(is_for_policy("StartBatchOperation", field(11, [])));
        assert!(!is_for_policy("StartBatchOperation", field(10, [])));
    }

    #[test]
    #[ignore = "needs the Python SDK"]
    fn each_path_leads_to_a_field_of_the_right_name() {
        let mut script = evenkeel_testbed::python("host/evenkeel/tests/python/field_names.py");
        let mut expected = Vec::new();
        for method in CLIENT_METHODS {
            let paths = [
                (NAMESPACE, "namespace"),
                (method.id, "_id"),
                (method.type_name, if method.name.contains("Nexus") { "operation" } else { "_type.name" }),
                (method.queue, "task_queue.name"),
                (method.identity, "identity"),
                (method.request_id, if method.request_id.len() > 1 { "update_id" } else { "request_id" }),
                (method.priority, "priority"),
            ];
            for (path, ending) in paths.into_iter().filter(|(path, _)| !path.is_empty()) {
                script.arg(format!("{}Request:{path:?}", method.name));
                expected.push(ending);
            }
        }

        let names = evenkeel_testbed::succeed(&mut script);
        assert_eq!(names.lines().count(), expected.len());
        for (name, ending) in names.lines().zip(expected) {
            assert!(name.ends_with(ending), "{name} is no {ending}");
        }
    }

    #[test]
    fn a_long_text_is_cut_for_the_policy_even_if_it_is_not_utf_8() {
        assert_eq!(shown(&[b'x'; MAX_TEXT_BYTES + 1]), "x".repeat(MAX_TEXT_BYTES));
        // Each of these bytes is replaced with a character of three.
        assert_eq!(shown(&[0xff; MAX_TEXT_BYTES]), "\u{fffd}".repeat(MAX_TEXT_BYTES / 3));
    }
}
