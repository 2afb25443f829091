# The plot of scripts/bench-hooks:  gnuplot -c hooks.gnuplot TABLE PLOT.svg

table = ARG1
set terminal svg size 940, 340 font "sans-serif,12" background "white" noenhanced
set output ARG2
stats table using 2 nooutput

set multiplot layout 1, 3 margins 0.19, 0.98, 0.1, 0.88 spacing 0.035
set yrange [STATS_records - 0.4:-0.6]
set border 1
set xtics nomirror
set ytics nomirror scale 0
set grid xtics linetype 1 linecolor "#e4e4e4"
set style fill solid noborder
blue = "#2a6fb0"
orange = "#e08a2b"

set title "test accuracy, %, and its range"
set xtics 0.5
plot table using 2:0:3:4:ytic(1) with xerrorbars pointtype 7 pointsize 0.6 linecolor rgb blue notitle

set format y ""
set title "bytes that a rank sends in a step"
set logscale x
set xrange [1e2:2e6]
set xtics ("100" 1e2, "1 k" 1e3, "10 k" 1e4, "100 k" 1e5, "1 M" 1e6)
plot table using 6:0:(1e2):6:($0 - 0.3):($0 + 0.3) with boxxyerror linecolor rgb blue notitle

set title "time of a step, ms"
unset logscale x
set xrange [0:*]
set xtics 2
set key center right reverse Left samplen 1
plot table using 7:0:(0):7:($0 - 0.35):0 with boxxyerror linecolor rgb blue title "shared memory", \
     table using 8:0:(0):8:0:($0 + 0.35) with boxxyerror linecolor rgb orange title "1 Gbit/s"
unset multiplot
