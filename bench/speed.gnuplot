# The plot of scripts/bench-targets:  gnuplot -c speed.gnuplot TABLE PLOT.svg

set terminal svg size 760, 330 font "sans-serif,12" background "white" noenhanced
set output ARG2
set title "f32 all-reduce between two ranks: times as fast as the fastest of four MPIs"
set border 3
set logscale xy 2
set xrange [8:2**27.3]
set xtics nomirror ("8 B" 8, "128 B" 2**7, "1 KiB" 2**10, "8 KiB" 2**13, "64 KiB" 2**16, "1 MiB" 2**20, \
                    "16 MiB" 2**24, "128 MiB" 2**27)
set ytics nomirror
set grid linetype 1 linecolor "#e4e4e4"
unset key
plot 1 linecolor rgb "#606060", \
     ARG1 using 1:2 with linespoints pointtype 7 pointsize 0.4 linewidth 2 linecolor rgb "#2a6fb0"
