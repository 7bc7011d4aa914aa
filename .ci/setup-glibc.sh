#!/usr/bin/env bash
# Installs the glibc systems that the tests run programs on, and that tools/build_glibc_table.py reads.
#
# Usage: setup-glibc.sh FOLDER
# Each becomes FOLDER/MACHINE-RELEASE, such as x86_64-2.17. It needs micromamba; the tests also need qemu-user.
set -euo pipefail
folder=${1:?usage: setup-glibc.sh FOLDER}
mkdir -p "$folder"

# install MACHINE CONDA_PLATFORM RELEASE
install() {
  local root=$folder/$1-$3 environment=$folder/incomplete
  [ -d "$root" ] && return
  rm -rf "$environment"
  # The solver would otherwise refuse a sysroot that is newer than this machine's glibc.
  CONDA_OVERRIDE_GLIBC=2.39 micromamba create -y -q -c conda-forge -p "$environment" --platform "$2" \
    "sysroot_$2=$3" 'libgcc>=14'
  local sysroot=$environment/$1-conda-linux-gnu/sysroot
  cp --dereference "$environment/lib/libgcc_s.so.1" "$sysroot/lib64"
  rm -rf "$sysroot"/usr/lib{,64}/locale # most of its size
  # qemu falls back on this machine's file where the root has none, and that cache would name this machine's libraries.
  truncate --size 0 "$sysroot/etc/ld.so.cache"
  mv "$sysroot" "$root" # last, so that an interrupted run leaves no half of a system
  rm -rf "$environment"
}

for release in 2.17 2.28 2.34 2.39; do
  install x86_64 linux-64 $release
  install aarch64 linux-aarch64 $release
done
