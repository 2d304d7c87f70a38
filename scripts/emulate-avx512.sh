#!/usr/bin/env bash
# Runs the CPU backend's suite with AVX-512 and VNNI, on a machine that need not have them. QEMU has
# neither, so this boots Debian's kernel in Bochs, with no disk and no network.
#
#   scripts/emulate-avx512.sh [PATTERN...]   only the tests whose names match, as '*Softmax*' does.
#                                            All of them take about 45 minutes.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

# Bochs 2.7 rounds a float16 tie away from zero, where processors round it to even.
meet_ties='*.CastsBetweenAllDTypes/*:*.DropoutHasTheReferencesBits/*:*.MapsAcrossTiles/*'
filter=$(printf 'Cpu/BackendTest.%s/AVX512:' "${@-*}")-$meet_ties
suite=$PWD/build/tests/bin/cpu_backend_test
work=$PWD/build/bochs

need_packages "${build_packages[@]}" bochs bochs-term bochsbios bsdutils busybox-static cpio \
  genisoimage isolinux syslinux-common vgabios
[[ -f build/build.ninja ]] || cmake --preset release
cmake --build --preset release --parallel "$(nproc)" --target cpu_backend_test

rm -rf "$work"
mkdir -p "$work"/{root/{bin,proc,sys},disc/isolinux}
cd "$work"

kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$kernel"
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >disc/linux

cp /bin/busybox "$suite" root/bin
ldd "$suite" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory root
printf %s "$filter" >root/filter
cat >root/init <<'EOF'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
cpu_backend_test --gtest_color=no --gtest_filter="$(cat /filter)" && echo The suite exited with 0
# Lets the serial port drain.
sleep 1
poweroff -f
EOF
chmod +x root/init
(cd root && find . | cpio --quiet --create --format newc) >disc/initrd

cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc/isolinux
# Bochs offers some features that Linux cannot use there, and the kernel's self-tests take minutes.
echo default /linux initrd=/initrd console=ttyS0,115200 quiet mitigations=off nokaslr nosoftlockup \
  clearcpuid=xsaves,xsavec,pku,fsrm cryptomgr.notests >disc/isolinux/isolinux.cfg
genisoimage -quiet -R -o boot.iso -b isolinux/isolinux.bin -no-emul-boot -boot-load-size 4 \
  -boot-info-table disc

cat >bochsrc <<'EOF'
cpu: model=corei7_icelake_u, ips=2000000000, reset_on_triple_fault=0
megs: 2000
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
display_library: term
sound: driver=dummy
log: bochs.log
panic: action=fatal
error: action=ignore
EOF
echo continue >debugger-commands

echo "The tests report to $work/console.log."
# Bochs needs a terminal, and opens another for the screen. It stalls unless that one is read.
TERM=xterm script --quiet --command 'timeout 4h bochs -q -f bochsrc -rc debugger-commands' \
  /dev/null </dev/null | while read -r line; do
  [[ $line =~ connected\ to\ screen\ \"(.*)\" ]] || continue
  stty --file "${BASH_REMATCH[1]}" raw -echo
  cat "${BASH_REMATCH[1]}" &>/dev/null || true
done
cat console.log
grep -q 'PASSED  ] [1-9]' console.log
grep -q 'The suite exited with 0' console.log
