resources: [../base]
images: [{name: board, newName: addons.example/addons/app, newTag: "@VERSION@"}]
configMapGenerator: [{name: board, literals: [VERSION=@VERSION@]}]
