#!/usr/bin/env bash
# Checks that cmake/exports.map exports every symbol that the public headers mark, and no other.
#
#   exports.sh LIBRARY THE_SAME_WITHOUT_THE_MAP
set -euo pipefail

exports() { nm --dynamic --defined-only --demangle "$1" | cut -d ' ' -f 3- | sort -u; }

ours='^(.* for )?antiphon::'
inner='^(.* for )?antiphon::((Gpu|Marker|Pinned|SideStream|gpu_at|substitute_gpu_kernels)\b|(Metrics::Registry|Scope::Members|ElementType::of<))'
diff <(exports "$1") <(exports "$2" | grep -E "$ours" | grep -Ev "$inner")
exports "$1" | grep -c 'antiphon::Group::'
