package peer;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.Arrays;

/** Prints the CPU microseconds per query of each search. usage: MODEL (LIST_COUNT PROBE_COUNT)... */
public final class SearchTimer {
    private static final long DURATION_NS = 1_500_000_000;
    private static volatile TopK result; // keeps the JIT compiler from removing the search

    static void main(String[] arguments) throws IOException {
        var files = new ModelFiles(Path.of(arguments[0]));
        int width = files.readNames().width();
        float[] queries = files.readFloats("queries");
        var clock = ManagementFactory.getThreadMXBean();
        for (int index = 1; index < arguments.length; index += 2) {
            var search = new ItemSearch(
                    files, width, Integer.parseInt(arguments[index]), Integer.parseInt(arguments[index + 1]));
            long bestPassNs = Long.MAX_VALUE;
            long endNs = clock.getCurrentThreadCpuTime() + DURATION_NS;
            while (clock.getCurrentThreadCpuTime() < endNs) {
                long startNs = clock.getCurrentThreadCpuTime();
                for (int offset = 0; offset < queries.length; offset += width) {
                    result = search.findTopItems(Arrays.copyOfRange(queries, offset, offset + width));
                }
                bestPassNs = Math.min(bestPassNs, clock.getCurrentThreadCpuTime() - startNs);
            }
            IO.println(bestPassNs / 1000.0 / (queries.length / width));
        }
    }
}
