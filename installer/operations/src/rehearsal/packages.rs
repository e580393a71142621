//! The node's package transactions, with sealift's solver in the place of apt or dnf.

use sealift_bundle::Bundle;
use sealift_engine::finding::Finding;
use sealift_host::Host;
use sealift_manifests::Result;
use sealift_manifests::inventory::Inventory;
use sealift_manifests::manifest::{Binary, Hop};
use sealift_manifests::packages::{Installed, PackageSet};
use sealift_packages::{Request, Universe};
use sealift_this_node::packages::change::{self, Change};
use sealift_this_node::packages::system::System;
use sealift_this_node::packages::{Packaging, Versions, manager};

use super::{Outcome, unserved};

pub(super) fn check(
    host: &Host,
    bundle: &Bundle,
    inventory: &Inventory,
    hops: &[&Hop],
    outcome: &mut Outcome,
) -> Result<()> {
    let manifest = bundle.manifest();
    if !hops.is_empty() {
        let otherwise = "hold the packages, and accept this finding on site with --skip-check";
        let systems = inventory.unserved_systems(manifest, otherwise);
        outcome.add("package-managed", systems.into_iter().map(unserved));
    }
    for node in &inventory.systems {
        let Some(set) = node.set_among(&manifest.packages) else { continue };
        let packaging = Packaging::new(
            host,
            bundle,
            System::described(node, set.format),
            manager::of(set.format),
            set,
        );
        let holds = Versions::from_iter(node.held.iter().map(|name| (name.clone(), String::new())));
        let universe = index(bundle, set)?;
        // A node reports no files, and the build has found those that the bundle lacks among its packages.
        let files =
            Installed { provides: universe.unlisted_paths().collect(), ..Installed::default() };
        let installed = [&node.installed[..], &[files]].concat();

        // Each transaction includes those before it, as on a node.
        let mut wanted = packaging.wanted_while_running();
        let mut transactions = vec![(wanted.clone(), false)];
        for hop in hops {
            for binaries in [&[Binary::Kubeadm][..], &[Binary::Kubectl, Binary::Kubelet]] {
                wanted.extend(packaging.wanted_for(hop.version, binaries));
                transactions.push((wanted.clone(), false));
            }
        }
        transactions.extend(set.needs_drain().then(|| (packaging.wanted_besides(&holds), true)));
        let objections = transactions.iter().map(|(wanted, is_drained)| {
            let requests = Vec::from_iter(wanted.iter().map(|(name, version)| Request::exact(name, version)));
            let closure = match universe.resolve(&requests, &installed) {
                Ok(closure) => closure,
                Err(unsolved) => {
                    let remedy = "remove or update that package on the nodes, or build the bundle with this inventory";
                    return vec![unsolved.error.hint(remedy)];
                }
            };
            let changes = closure.iter().map(|entry| Change {
                name: entry.name.clone(),
                from: packaging.system.versions.get(&entry.name).cloned(),
                to: Some(entry.version.clone()),
            });
            change::objections(&Vec::from_iter(changes.filter(|it| it.from != it.to)), wanted, &holds, *is_drained)
        });
        let first = objections.into_iter().find(|all| !all.is_empty()).unwrap_or_default();
        outcome.add(
            "package-transaction",
            first.into_iter().map(|error| Finding::of(error.about(&node.os))),
        );
    }
    Ok(())
}

fn index(bundle: &Bundle, set: &PackageSet) -> Result<Universe> {
    let mut universe = Universe::new(set.format, set.platform);
    for (path, digest) in set
        .index
        .iter()
        .filter(|(path, _)| path.ends_with("Packages") || path.ends_with("primary.xml"))
    {
        let mut text = Vec::new();
        bundle.copy_blob(*digest, &mut text, path.as_ref())?;
        universe.add(0, &text[..])?;
    }
    Ok(universe)
}
