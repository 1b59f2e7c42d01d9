package peer;

import java.io.IOException;
import java.util.Arrays;
import java.util.stream.IntStream;

/** An inverted file index: scores the items of the best {@code probeCount} k-means lists. One list is exact search. */
final class ItemSearch {
    static final int K = 20;

    private final Matrix centroids;
    private final Matrix[] lists;
    private final int probeCount;

    ItemSearch(ModelFiles files, int width, int listCount, int probeCount) throws IOException {
        this.probeCount = probeCount;
        centroids = new Matrix(files.readFloats("list-centroids-" + listCount), width);
        float[] items = files.readFloats("items");
        int[] assignments = files.readInts("list-assignments-" + listCount);
        var members = new IntStream.Builder[listCount];
        Arrays.setAll(members, _ -> IntStream.builder());
        for (int item = 0; item < assignments.length; item++) {
            members[assignments[item]].add(item);
        }
        lists = Arrays.stream(members)
                .map(builder -> new Matrix(items, width, builder.build().toArray()))
                .toArray(Matrix[]::new);
    }

    TopK findTopItems(float[] query) {
        var topLists = new TopK(probeCount);
        centroids.collectTopRows(query, topLists);
        var topItems = new TopK(K);
        for (int list : topLists.ids) {
            lists[list].collectTopRows(query, topItems);
        }
        return topItems;
    }
}
