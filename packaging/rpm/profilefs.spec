# The optional parts. RHEL 9 has neither libnats nor libcgroup.
%bcond_without bpf
%bcond_without stacks
%bcond_with nats
%bcond_with libcgroup
%define part() -DPROFILEFS_%{2}=%{expand:%%{?with_%{1}:ON}%%{!?with_%{1}:OFF}}
%{!?_unitdir:%global _unitdir /usr/lib/systemd/system}

Name:           profilefs
Version:        0.1.0
Release:        1%{?dist}
Summary:        Live profiles of containers, tasks and nodes, as files
License:        MIT
Source0:        profilefs-%{version}.tar.gz

BuildRequires:  cmake >= 3.20
BuildRequires:  fuse3-devel
BuildRequires:  gcc
BuildRequires:  inih-devel
BuildRequires:  jansson-devel
BuildRequires:  libcap-devel
BuildRequires:  libzstd-devel
BuildRequires:  ninja-build
BuildRequires:  pkgconf-pkg-config
BuildRequires:  sqlite-devel
BuildRequires:  systemd-devel
BuildRequires:  systemd-rpm-macros
BuildRequires:  uthash-devel
BuildRequires:  zlib-devel
%if %{with bpf}
BuildRequires:  clang
BuildRequires:  libbpf-devel
BuildRequires:  llvm
%endif
%if %{with stacks}
BuildRequires:  binutils-devel
BuildRequires:  elfutils-devel
%endif
%if %{with nats}
BuildRequires:  pkgconfig(libnats) >= 3.4
%endif
%if %{with libcgroup}
BuildRequires:  libcgroup-devel
%endif
Requires:       fuse3
Requires(post): findutils

%description
profilefs mounts /profile, in which each container, process and node is a
directory. Its files are computed when they are read: scheduling latency,
memory, where the time went, and a diagnosis.

profilefs-run runs a command and prints its profile, as time(1) would.

%prep
%setup -q

%build
%{?set_build_flags}
cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=None -DPROFILEFS_TESTS=OFF \
    -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_SBINDIR=%{_sbindir} \
    -DPROFILEFS_UNIT_DIR=%{_unitdir} \
    %{part bpf BPF} %{part stacks STACKS} %{part nats NATS} %{part libcgroup LIBCGROUP}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build
install -d %{buildroot}%{_sysconfdir}/profilefs/rules.d
install -m 644 packaging/profilefs.conf %{buildroot}%{_sysconfdir}/profilefs
ln -s profilefs.8 %{buildroot}%{_mandir}/man8/mount.profilefs.8

%post
%{?systemd_post:%systemd_post profilefs.service}
if [ "$1" -gt 1 ]; then
    %{_datadir}/profilefs/upgrade-daemons %{_sbindir}/profilefs
fi

%preun
%{?systemd_preun:%systemd_preun profilefs.service}

# No restart: the daemons have been upgraded in place.
%postun
%{?systemd_postun:%systemd_postun profilefs.service}

%files
%license LICENSE
%dir %{_sysconfdir}/profilefs
%dir %{_sysconfdir}/profilefs/rules.d
%config(noreplace) %{_sysconfdir}/profilefs/profilefs.conf
%{_bindir}/profilefs-run
%{_sbindir}/mount.profilefs
%{_sbindir}/profilefs
%{_sbindir}/profilefs-accounts
%{_unitdir}/profilefs.service
%{_datadir}/profilefs
%{_datadir}/bash-completion/completions/profilefs*
%{_mandir}/man*/*profilefs*
