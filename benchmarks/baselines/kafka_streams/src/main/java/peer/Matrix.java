package peer;

import static jdk.incubator.vector.VectorOperators.GT;

import java.util.stream.IntStream;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/** A matrix in blocks of one SIMD register of rows, so that a product with a vector needs no horizontal sums. */
final class Matrix {
    private static final VectorSpecies<Float> SPECIES = FloatVector.SPECIES_PREFERRED;
    private static final int LANE_COUNT = SPECIES.length();

    private final float[] blocks;
    private final float[] products;
    private final int[] rowIds;
    private final int width;

    /** Holds the rows {@code rowIds} of the row-major {@code values}. */
    Matrix(float[] values, int width, int[] rowIds) {
        this.rowIds = rowIds;
        this.width = width;
        products = new float[Math.ceilDiv(rowIds.length, LANE_COUNT) * LANE_COUNT];
        blocks = new float[products.length * width];
        for (int row = 0; row < rowIds.length; row++) {
            int lane = row % LANE_COUNT;
            for (int column = 0; column < width; column++) {
                blocks[(row - lane) * width + column * LANE_COUNT + lane] = values[rowIds[row] * width + column];
            }
        }
    }

    Matrix(float[] values, int width) {
        this(values, width, IntStream.range(0, values.length / width).toArray());
    }

    /** Returns {@code scale} times the sum of the first {@code rowCount} {@code rows} of the row-major values. */
    static float[] sumRows(float[] values, int width, int[] rows, int rowCount, float scale) {
        var result = new float[width];
        for (int column = 0; column < width; column += LANE_COUNT) {
            var mask = SPECIES.indexInRange(column, width);
            var sum = FloatVector.zero(SPECIES);
            for (int index = 0; index < rowCount; index++) {
                sum = sum.add(FloatVector.fromArray(SPECIES, values, rows[index] * width + column, mask));
            }
            sum.mul(scale).intoArray(result, column, mask);
        }
        return result;
    }

    /** Returns the product with {@code vector}, in an array that is padded with zeros and reused by the next call. */
    float[] multiply(float[] vector) {
        for (int row = 0; row < rowIds.length; row += LANE_COUNT) {
            var sum = FloatVector.zero(SPECIES);
            for (int column = 0; column < width; column++) {
                sum = FloatVector.fromArray(SPECIES, blocks, row * width + column * LANE_COUNT)
                        .fma(FloatVector.broadcast(SPECIES, vector[column]), sum);
            }
            sum.intoArray(products, row);
        }
        return products;
    }

    /** Offers each row's id to {@code top}, with the row's dot product with {@code vector}. */
    void collectTopRows(float[] vector, TopK top) {
        multiply(vector);
        for (int firstRow = 0; firstRow < rowIds.length; firstRow += LANE_COUNT) {
            long lanes = FloatVector.fromArray(SPECIES, products, firstRow).compare(GT, top.getThreshold()).toLong();
            for (; lanes != 0; lanes &= lanes - 1) {
                int row = firstRow + Long.numberOfTrailingZeros(lanes);
                if (row < rowIds.length) {
                    top.offer(rowIds[row], products[row]);
                }
            }
        }
    }
}
