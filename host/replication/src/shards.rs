//! Which shard a task belongs to, and which shards of two clusters talk to each other. Shards count from 1.

use crate::Task;

const MAX_SHARDS: u32 = 16_384;

/// The two shards that one stream connects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShardPair {
    pub(crate) source: u32,
    pub(crate) receiving: u32,
}

/// Returns the shard, from 1, that a task belongs to among this many. The rule is Temporal's: a hash of the
/// namespace and workflow ids.
pub fn shard_of(task: &Task, shards: u32) -> u32 {
    if shards <= 1 {
        return 1;
    }
    let key = format!("{}_{}", task.namespace_id, task.workflow_id);
    farmhash::fingerprint32(key.as_bytes()) % shards + 1
}

/// Returns the shards of each stream between two clusters with these numbers of shards.
pub(crate) fn pairs(source: u32, receiving: u32) -> impl Iterator<Item = ShardPair> {
    let streams = source.max(receiving);
    (0..streams).map(move |index| ShardPair { source: index % source + 1, receiving: index % receiving + 1 })
}

/// Returns whether a shard of the source has a stream to the receiving shard that a task belongs to.
pub(crate) fn has_stream_for(task: &Task, source_shard: u32, source: u32, receiving: u32) -> bool {
    let fewer = source.min(receiving);
    shard_of(task, fewer) == (source_shard - 1) % fewer + 1
}

/// Says why clusters with these numbers of shards cannot replicate, if they cannot.
pub(crate) fn check(source: u32, receiving: u32) -> Result<(), String> {
    let allowed = 1..=MAX_SHARDS;
    if !allowed.contains(&source) || !allowed.contains(&receiving) {
        return Err(format!(
            "`replication.shards`, and each count of a peer's shards, must be from 1 to {MAX_SHARDS}"
        ));
    }
    if !source.max(receiving).is_multiple_of(source.min(receiving)) {
        return Err(format!(
            "{source} shards cannot replicate to {receiving}; one count must divide the other"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are from the C++ implementation, one for each of its length classes.
    #[test]
    fn the_hash_is_farmhashs_fingerprint() {
        let texts =
            ["", "abc", "abcdefghij", "namespace_workflow", "Discard medicine more than two years old."];
        assert_eq!(
            texts.map(|text| farmhash::fingerprint32(text.as_bytes())),
            [0xdc56d17a, 0x2f635ec7, 0xf2669361, 0xd4968e99, 0xe273108f]
        );
    }

    #[test]
    fn every_task_has_exactly_one_stream_whichever_side_has_more_shards() {
        for (source, receiving) in [(1, 4), (8, 2), (3, 6), (4, 4)] {
            for workflow in 0..200 {
                let task = Task::new(0, "namespace", workflow.to_string(), "");
                let own =
                    ShardPair { source: shard_of(&task, source), receiving: shard_of(&task, receiving) };
                assert_eq!(pairs(source, receiving).filter(|pair| *pair == own).count(), 1);
                for shard in 1..=source {
                    let is_paired =
                        pairs(source, receiving).any(|pair| pair == ShardPair { source: shard, ..own });
                    assert_eq!(has_stream_for(&task, shard, source, receiving), is_paired);
                }
            }
        }
        assert!(check(4, 6).unwrap_err().contains("must divide"));
        assert!(check(0, 1).is_err());
    }
}
