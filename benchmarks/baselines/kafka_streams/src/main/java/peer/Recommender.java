package peer;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.locationtech.spatial4j.io.GeohashUtils;

/** The recommender of benchmarks/baselines/textbook.py. It is not thread-safe. */
final class Recommender {
    record Event(String userId, long ts, String itemId, String category, double lat, double lon) {}

    record Pick(String itemId, float score) {}

    record Recommendation(String userId, long asOf, int cluster, List<Pick> items) {}

    static final class Profile {
        public List<String> shop = new ArrayList<>();
        public List<String> cells = new ArrayList<>();
        public List<String> trips = new ArrayList<>();
        public int cluster;
    }

    private static final int SHOP_LIMIT = 64;
    private static final int CELL_LIMIT = 16;
    private static final int TRIP_LIMIT = 48;

    private final int width;
    private final Map<String, Map<String, Integer>> tokenIndices;
    private final String[] itemIds;
    private final float[] tokenVectors, sideVectors, halfNorms, firstBias, secondBias;
    private final Matrix centroids, firstLayer, secondLayer;
    private final ItemSearch search;

    Recommender(ModelFiles files, int listCount, int probeCount) throws IOException {
        var names = files.readNames();
        width = names.width();
        tokenIndices = names.tokens();
        itemIds = names.items().toArray(String[]::new);
        tokenVectors = files.readFloats("tokens");
        sideVectors = files.readFloats("sides");
        halfNorms = files.readFloats("half_norms");
        firstBias = files.readFloats("first_bias");
        secondBias = files.readFloats("second_bias");
        centroids = new Matrix(files.readFloats("centroids"), width);
        firstLayer = new Matrix(files.readFloats("first"), 2 * width);
        secondLayer = new Matrix(files.readFloats("second"), firstBias.length + 2 * width);
        search = new ItemSearch(files, width, listCount, probeCount);
    }

    /** Updates {@code profile}, and returns the recommendation to publish. */
    Recommendation processEvent(Profile profile, Event event) {
        if (event.category() != null) {
            appendTokens(profile.shop, SHOP_LIMIT, List.of(event.itemId(), event.category()));
        } else if (event.itemId() != null) {
            appendTokens(profile.trips, TRIP_LIMIT, List.of(event.itemId()));
        } else {
            appendTokens(profile.cells, CELL_LIMIT, List.of(GeohashUtils.encodeLatLon(event.lat(), event.lon(), 5)));
        }
        TopK top = search.findTopItems(encodeUser(profile));
        var items = new ArrayList<Pick>(ItemSearch.K);
        for (int rank = 0; rank < ItemSearch.K && top.ids[rank] >= 0; rank++) {
            items.add(new Pick(itemIds[top.ids[rank]], top.scores[rank]));
        }
        return new Recommendation(event.userId(), event.ts(), profile.cluster, items);
    }

    private static void appendTokens(List<String> tokens, int limit, List<String> newTokens) {
        tokens.addAll(newTokens);
        tokens.subList(0, Math.max(tokens.size() - limit, 0)).clear();
    }

    /** Returns the user's query vector, and sets {@code profile.cluster}. */
    private float[] encodeUser(Profile profile) {
        var rows = new int[SHOP_LIMIT + CELL_LIMIT + TRIP_LIMIT];
        int sourceCount = appendRows(rows, appendRows(rows, 0, "shop", profile.shop), "cells", profile.cells);
        int tokenCount = appendRows(rows, sourceCount, "trips", profile.trips);
        float[] embedding = Matrix.sumRows(tokenVectors, width, rows, sourceCount, 1f / Math.max(sourceCount, 1));
        float[] sideVector =
                Matrix.sumRows(sideVectors, width, rows, tokenCount, 1 / (float) Math.sqrt(Math.max(tokenCount, 1)));

        float[] products = centroids.multiply(embedding);
        var nearest = new TopK(1);
        for (int cluster = 0; cluster < halfNorms.length; cluster++) {
            nearest.offer(cluster, products[cluster] - halfNorms[cluster]);
        }
        profile.cluster = nearest.ids[0];

        float[] towerInput = concatenate(embedding, sideVector);
        float[] hidden = applyLayer(firstLayer, firstBias, towerInput, 0);
        return applyLayer(secondLayer, secondBias, concatenate(hidden, towerInput), Float.NEGATIVE_INFINITY);
    }

    /** Appends the row of each known token to the first {@code rowCount} of {@code rows}. Returns the new count. */
    private int appendRows(int[] rows, int rowCount, String kind, List<String> tokens) {
        var rowByToken = tokenIndices.get(kind);
        for (String token : tokens) {
            if (rowByToken.get(token) instanceof Integer row) {
                rows[rowCount++] = row;
            }
        }
        return rowCount;
    }

    private static float[] applyLayer(Matrix weights, float[] bias, float[] input, float minimum) {
        float[] products = weights.multiply(input);
        var output = new float[bias.length];
        for (int unit = 0; unit < output.length; unit++) {
            output[unit] = Math.max(products[unit] + bias[unit], minimum);
        }
        return output;
    }

    private static float[] concatenate(float[] first, float[] second) {
        float[] result = Arrays.copyOf(first, first.length + second.length);
        System.arraycopy(second, 0, result, first.length, second.length);
        return result;
    }
}
