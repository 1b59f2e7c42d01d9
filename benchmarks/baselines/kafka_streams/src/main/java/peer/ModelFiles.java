package peer;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;

/** Reads the files that benchmarks/throughput/textbook_model.py exports. */
record ModelFiles(Path directory) {
    /** {@code tokens} maps a kind of token and its name to a row of the token vectors. */
    record Names(int width, Map<String, Map<String, Integer>> tokens, List<String> items) {}

    Names readNames() {
        return Json.MAPPER.readValue(directory.resolve("names.json"), Names.class);
    }

    float[] readFloats(String name) throws IOException {
        var buffer = readBytes(name + ".f32").asFloatBuffer();
        var values = new float[buffer.remaining()];
        buffer.get(values);
        return values;
    }

    int[] readInts(String name) throws IOException {
        var buffer = readBytes(name + ".i32").asIntBuffer();
        var values = new int[buffer.remaining()];
        buffer.get(values);
        return values;
    }

    private ByteBuffer readBytes(String fileName) throws IOException {
        return ByteBuffer.wrap(Files.readAllBytes(directory.resolve(fileName))).order(ByteOrder.nativeOrder());
    }
}
