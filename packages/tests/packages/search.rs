//! The search finds a closure exactly when there is one, and does not run on without end.

use fastrand::Rng;
use sealift_manifests::packages::Format;

use crate::{closure, installed, packages, requests, universe};

const NAMES: usize = 6;

/// The version of each package: 1, 2, or 0 for none.
type Node = [usize; NAMES];
/// A package, and its version or 0 for any.
type Atom = (usize, usize);

struct Package {
    depends: Vec<Vec<Atom>>,
    conflicts: Vec<Atom>,
}

fn is_sound(all: &[[Package; 2]], node: &Node) -> bool {
    let has = |&(name, version): &Atom| node[name] != 0 && [0, node[name]].contains(&version);
    (0..NAMES).filter(|&name| node[name] != 0).all(|name| {
        let Package { depends, conflicts } = &all[name][node[name] - 1];
        depends.iter().all(|choices| choices.iter().any(has)) && !conflicts.iter().any(has)
    })
}

fn line(name: usize, version: usize, package: &Package) -> String {
    let join = |atoms: &[Atom], between| {
        let text = |&(name, version): &Atom| match version {
            0 => format!("p{name}"),
            _ => format!("p{name} (= {version})"),
        };
        atoms.iter().map(text).collect::<Vec<_>>().join(between)
    };
    let depends: Vec<_> = package.depends.iter().map(|choices| join(choices, " | ")).collect();
    let conflicts = join(&package.conflicts, ", ");
    format!("p{name} {version}; Depends: {}; Conflicts: {conflicts}", depends.join(", "))
}

#[test]
fn the_search_agrees_with_trying_everything() {
    let mut rng = Rng::with_seed(4);
    let nodes: Vec<Node> = (0..3usize.pow(NAMES as u32))
        .map(|number| std::array::from_fn(|name| number / 3usize.pow(name as u32) % 3))
        .collect();
    let mut outcomes = [0; 2];
    for _ in 0..1500 {
        let mut package = |name: usize| {
            let atoms = |rng: &mut Rng, least| -> Vec<Atom> {
                let count = rng.usize(least..least + 2);
                (0..count).map(|_| ((name + rng.usize(1..NAMES)) % NAMES, rng.usize(..3))).collect()
            };
            let depends = (0..rng.usize(..4)).map(|_| atoms(&mut rng, 1)).collect();
            Package { depends, conflicts: atoms(&mut rng, 0) }
        };
        let all: Vec<_> = (0..NAMES).map(|name| [package(name), package(name)]).collect();
        let sound: Vec<_> = nodes.iter().filter(|node| is_sound(&all, node)).collect();
        let before = sound[if rng.bool() { 0 } else { rng.usize(..sound.len()) }];
        let will_do = |after: &Node| after[0] != 0 && (0..NAMES).all(|at| after[at] >= before[at]);

        let lines: Vec<_> =
            (0..NAMES * 2).map(|at| line(at / 2, at % 2 + 1, &all[at / 2][at % 2])).collect();
        let there = (0..NAMES).filter(|&name| before[name] != 0);
        let there: Vec<_> = there.map(|name| format!("p{name} {}", before[name])).collect();
        let universe = universe(Format::Deb, &packages(&lines));
        let found = universe.resolve(&requests("p0"), &installed(&there));
        assert_eq!(found.is_ok(), sound.iter().any(|node| will_do(node)), "{lines:#?} {there:?}");
        outcomes[usize::from(found.is_ok())] += 1;
        if let Ok(closure) = found {
            let mut after = *before;
            for entry in closure {
                after[entry.name[1..].parse::<usize>().unwrap()] = entry.version.parse().unwrap();
            }
            assert!(is_sound(&all, &after) && will_do(&after), "{lines:#?} {there:?} {after:?}");
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}

#[test]
fn unrelated_choices_are_not_tried_in_every_combination() {
    let free: String = (0..40).map(|n| format!("x{n} | y{n}, ")).collect();
    let mut lines = vec![format!("a 1; Depends: bad | good, {free}p | q")];
    lines.extend((0..40).flat_map(|n| [format!("x{n} 1"), format!("y{n} 1")]));
    lines.extend(["bad 1; Conflicts: p, q", "good 1", "p 1", "q 1"].map(String::from));
    let found = closure(&universe(Format::Deb, &packages(&lines)), "a", &[]);
    assert!(found.starts_with("a 1, good 1, p 1, x0 1"), "{found}");
}

#[test]
fn a_hopeless_search_is_given_up() {
    // Nine pigeons, each of which needs one of eight holes to itself.
    let mut lines = Vec::new();
    for (pigeon, hole) in (0..9).flat_map(|pigeon| (0..8).map(move |hole| (pigeon, hole))) {
        lines.push(format!("p{pigeon}h{hole} 1; Provides: p{pigeon}, h{hole}; Conflicts: h{hole}"));
    }
    lines.push("a 1; Depends: p0, p1, p2, p3, p4, p5, p6, p7, p8".into());
    let found = closure(&universe(Format::Deb, &packages(&lines)), "a", &[]);
    assert!(found.starts_with("no closure was found in 10000 tries"), "{found}");
}
