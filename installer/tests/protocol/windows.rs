//! Runs with `--finish-by`.

use sealift_engine::max_unavailable::MaxUnavailable;
use sealift_engine::protocol::{Cordon, NodeChange};
use sealift_manifests::ErrorKind;
use sealift_operations::upgrade::plan::Rollout;
use serde_json::from_value;

use crate::in_batches;
use crate::scenario::Scenario;
use crate::simulation::{Process, Simulation};

/// Returns whether the upgrade is done.
fn run_one_window(simulation: &mut Simulation) -> bool {
    simulation.begin_run();
    simulation.run_until(Simulation::has_ended);
    let (world, outcomes) = (&simulation.world, &simulation.outcomes);
    assert!(
        outcomes.iter().filter_map(|it| it.as_ref().err()).all(|it| it.kind == ErrorKind::Stopped),
        "{outcomes:?}"
    );
    let mut versions = Vec::from_iter(world.machines.iter().filter_map(|it| it.control_plane));
    versions.dedup();
    assert!(matches!(versions[..], [(oldest, newest)] if oldest == newest), "{versions:?}");
    assert!(world.api.nodes().all(|node| !node.unschedulable), "{outcomes:?}");
    outcomes.iter().all(Result::is_ok)
}

#[test]
fn every_window_leaves_one_control_plane_version_and_no_drained_node() {
    for seed in 0..24 {
        let calm = Scenario::calm(1 + seed as usize % 3, 12);
        let scenario = Scenario { seed, hops: 2, window: Some(250 + 10 * seed), ..calm };
        let mut simulation = in_batches(MaxUnavailable::Count(1 + seed as usize % 2), scenario);
        let windows = (1..60).find(|_| run_one_window(&mut simulation));
        assert!(windows > Some(1), "seed {seed}: {windows:?}");
        simulation.world.check_end();
    }
}

#[test]
fn with_no_time_at_all_only_what_is_half_done_is_finished() {
    let moments: [fn(&Simulation) -> bool; 2] = [
        |it| it.world.machines[1].half_done,
        |it| it.world.api.nodes().any(|node| !node.is_control_plane && node.unschedulable),
    ];
    for moment in moments {
        let mut simulation = Simulation::new(Scenario::calm(3, 2));
        simulation.begin_run();
        simulation.run_until(moment);
        simulation.processes.fill_with(|| Process::Ended);
        simulation.world.scenario.window = Some(0);
        assert!(!run_one_window(&mut simulation));
        assert_eq!(simulation.world.machines[4].kubelet.minor, 32);
    }
}

#[test]
fn a_drained_worker_that_is_left_out_does_not_lift_the_deadline() {
    let rollout = Rollout { skip_not_ready: true, ..Rollout::default() };
    let scenario = Scenario { off: vec![2], window: Some(0), rollout, ..Scenario::calm(1, 2) };
    let mut simulation = Simulation::new(scenario);
    let api = &mut simulation.world.api;
    let cordon = NodeChange::Cordon(Cordon::Sealift).merge_patch(api.node(2));
    api.update(2, 0, |node| {
        node.spec.unschedulable = true;
        node.metadata.annotations = from_value(cordon["metadata"]["annotations"].clone()).unwrap();
    });
    assert!(api.node(2).cordon.is_some());
    simulation.begin_run();
    simulation.run_until(Simulation::has_ended);
    assert_eq!(simulation.world.machines[0].kubelet.minor, 32, "{:?}", simulation.outcomes);
}
