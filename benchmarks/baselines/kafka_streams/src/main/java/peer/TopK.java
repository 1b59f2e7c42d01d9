package peer;

import java.util.Arrays;

/** The ids with the highest scores so far, best first. An unused slot has the id -1. */
final class TopK {
    final int[] ids;
    final float[] scores;

    TopK(int k) {
        ids = new int[k];
        scores = new float[k];
        Arrays.fill(ids, -1);
        Arrays.fill(scores, Float.NEGATIVE_INFINITY);
    }

    float getThreshold() {
        return scores[scores.length - 1];
    }

    void offer(int id, float score) {
        if (score <= getThreshold()) {
            return;
        }
        int slot = scores.length - 1;
        for (; slot > 0 && scores[slot - 1] < score; slot--) {
            ids[slot] = ids[slot - 1];
            scores[slot] = scores[slot - 1];
        }
        ids[slot] = id;
        scores[slot] = score;
    }
}
