# The systems that a spec may give by name alone.
#   mirror        what the spec's `mirror` replaces; `ports` serves the platforms that it lacks
#   entitled      replaces `mirror` when the spec gives a client certificate
#   keys          fingerprints of keys in builder/src/sources/packages/distributions.asc
#   repositories  `suffix` follows the mirror's address; a mirror may lack those that are `optional`

debian-12:
  os: {id: debian, version: "12"}
  format: deb
  mirror: https://deb.debian.org/debian
  keys:
    - B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8 # archive, 12
    - 05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0 # security, 12
    - 4D64FEC119C2029067D6E791F8D2585B8783D481 # release, 12
    - 04B54C3CDCA79751B16BC6B5225629DF75B188BD # archive, 13
    - 5E04A1E3223A19A20706E20F9904613D4CCE68C6 # security, 13
  repositories:
    - {suite: bookworm, components: [main]}
    - {suite: bookworm-updates, components: [main], optional: true}
    - {suffix: -security, suite: bookworm-security, components: [main], optional: true}
debian-13:
  os: {id: debian, version: "13"}
  format: deb
  mirror: https://deb.debian.org/debian
  keys:
    - 04B54C3CDCA79751B16BC6B5225629DF75B188BD # archive, 13
    - 5E04A1E3223A19A20706E20F9904613D4CCE68C6 # security, 13
    - 41587F7DB8C774BCCF131416762F67A0B2C39DE4 # release, 13
    - B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8 # archive, 12
    - 05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0 # security, 12
  repositories:
    - {suite: trixie, components: [main]}
    - {suite: trixie-updates, components: [main], optional: true}
    - {suffix: -security, suite: trixie-security, components: [main], optional: true}

ubuntu-22.04:
  os: {id: ubuntu, version: "22.04"}
  format: deb
  mirror: http://archive.ubuntu.com/ubuntu
  ports: {url: "http://ports.ubuntu.com/ubuntu-ports", platforms: [linux/arm64, linux/ppc64le, linux/s390x]}
  keys: [F6ECB3762474EDA9D21B7022871920D1991BC93C]
  repositories:
    - {suite: jammy, components: [main, universe]}
    - {suite: jammy-updates, components: [main, universe], optional: true}
    - {suite: jammy-security, components: [main, universe], optional: true}
ubuntu-24.04:
  os: {id: ubuntu, version: "24.04"}
  format: deb
  mirror: http://archive.ubuntu.com/ubuntu
  ports: {url: "http://ports.ubuntu.com/ubuntu-ports", platforms: [linux/arm64, linux/ppc64le, linux/s390x]}
  keys: [F6ECB3762474EDA9D21B7022871920D1991BC93C]
  repositories:
    - {suite: noble, components: [main, universe]}
    - {suite: noble-updates, components: [main, universe], optional: true}
    - {suite: noble-security, components: [main, universe], optional: true}
ubuntu-26.04:
  os: {id: ubuntu, version: "26.04"}
  format: deb
  mirror: http://archive.ubuntu.com/ubuntu
  ports: {url: "http://ports.ubuntu.com/ubuntu-ports", platforms: [linux/ppc64le, linux/s390x]}
  keys: [F6ECB3762474EDA9D21B7022871920D1991BC93C]
  repositories:
    - {suite: resolute, components: [main, universe]}
    - {suite: resolute-updates, components: [main, universe], optional: true}
    - {suite: resolute-security, components: [main, universe], optional: true}

# Red Hat signs its packages, and not repomd.xml.
rhel-8:
  os: {id: rhel, version: "8"}
  format: rpm
  mirror: https://cdn-ubi.redhat.com/content/public/ubi/dist/ubi8/8
  entitled: https://cdn.redhat.com/content/dist/rhel8/8
  signed: packages
  keys: [567E347AD0044ADE55BA8A5F199E2F91FD431D51]
  repositories: [{suffix: /$basearch/baseos/os}, {suffix: /$basearch/appstream/os}]
rhel-9:
  os: {id: rhel, version: "9"}
  format: rpm
  mirror: https://cdn-ubi.redhat.com/content/public/ubi/dist/ubi9/9
  entitled: https://cdn.redhat.com/content/dist/rhel9/9
  signed: packages
  keys: [567E347AD0044ADE55BA8A5F199E2F91FD431D51, 7E4624258C406535D56D6F135054E4A45A6340B3]
  repositories: [{suffix: /$basearch/baseos/os}, {suffix: /$basearch/appstream/os}]
rhel-10:
  os: {id: rhel, version: "10"}
  format: rpm
  mirror: https://cdn-ubi.redhat.com/content/public/ubi/dist/ubi10/10
  entitled: https://cdn.redhat.com/content/dist/rhel10/10
  signed: packages
  keys: [567E347AD0044ADE55BA8A5F199E2F91FD431D51, 7E4624258C406535D56D6F135054E4A45A6340B3]
  repositories: [{suffix: /$basearch/baseos/os}, {suffix: /$basearch/appstream/os}]

rocky-8:
  os: {id: rocky, version: "8"}
  format: rpm
  mirror: https://dl.rockylinux.org/pub/rocky
  keys: [7051C470A929F454CEBE37B715AF5DAC6D745A60]
  repositories: [{suffix: /8/BaseOS/$basearch/os}, {suffix: /8/AppStream/$basearch/os}]
rocky-9:
  os: {id: rocky, version: "9"}
  format: rpm
  mirror: https://dl.rockylinux.org/pub/rocky
  keys: [21CB256AE16FC54C6E652949702D426D350D275D]
  repositories: [{suffix: /9/BaseOS/$basearch/os}, {suffix: /9/AppStream/$basearch/os}]
rocky-10:
  os: {id: rocky, version: "10"}
  format: rpm
  mirror: https://dl.rockylinux.org/pub/rocky
  keys: [FC226859C0860BF0DDB95B085B106C736FEDFC85]
  repositories: [{suffix: /10/BaseOS/$basearch/os}, {suffix: /10/AppStream/$basearch/os}]

alma-8:
  os: {id: almalinux, version: "8"}
  format: rpm
  mirror: https://repo.almalinux.org/almalinux
  keys: [BC5EDDCADF502C077F1582882AE81E8ACED7258B]
  repositories: [{suffix: /8/BaseOS/$basearch/os}, {suffix: /8/AppStream/$basearch/os}]
alma-9:
  os: {id: almalinux, version: "9"}
  format: rpm
  mirror: https://repo.almalinux.org/almalinux
  keys: [BF18AC2876178908D6E71267D36CB86CB86B3716]
  repositories: [{suffix: /9/BaseOS/$basearch/os}, {suffix: /9/AppStream/$basearch/os}]
alma-10:
  os: {id: almalinux, version: "10"}
  format: rpm
  mirror: https://repo.almalinux.org/almalinux
  keys: [EE6DB7B98F5BF5EDD9DA0DE5DEE5C11CC2A1E572]
  repositories: [{suffix: /10/BaseOS/$basearch/os}, {suffix: /10/AppStream/$basearch/os}]
