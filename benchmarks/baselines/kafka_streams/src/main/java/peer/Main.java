package peer;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.Properties;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;
import peer.Recommender.Event;
import peer.Recommender.Profile;
import peer.Recommender.Recommendation;

/** The textbook recommender on Kafka Streams. usage: MODEL LIST_COUNT PROBE_COUNT BROKER PREFIX STATE */
public final class Main {
    private static final String STORE_NAME = "profiles";
    // The defaults are those of Kafka Streams, which favour throughput with uniformly drawn users.
    private static final String LINGER_MS = System.getenv().getOrDefault("PEER_LINGER_MS", "100");
    private static final boolean HAS_RECORD_CACHE = Boolean.parseBoolean(System.getenv("PEER_RECORD_CACHE"));

    static void main(String[] arguments) throws IOException {
        var recommender = new Recommender(
                new ModelFiles(Path.of(arguments[0])), Integer.parseInt(arguments[1]), Integer.parseInt(arguments[2]));
        String prefix = arguments[4];
        var properties = new Properties();
        properties.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[3]);
        properties.put(StreamsConfig.APPLICATION_ID_CONFIG, prefix);
        properties.put(StreamsConfig.STATE_DIR_CONFIG, arguments[5]);
        properties.put(StreamsConfig.ROCKSDB_CONFIG_SETTER_CLASS_CONFIG, StoreOptions.class);
        // The recommender needs no timestamp order across topics, so a task does not wait for an empty buffer.
        properties.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, StreamsConfig.MAX_TASK_IDLE_MS_DISABLED);
        properties.put(StreamsConfig.producerPrefix(ProducerConfig.BATCH_SIZE_CONFIG), 256 << 10);
        properties.put(StreamsConfig.producerPrefix(ProducerConfig.LINGER_MS_CONFIG), LINGER_MS);
        new KafkaStreams(buildTopology(recommender, prefix), new StreamsConfig(properties)).start();
    }

    private static Topology buildTopology(Recommender recommender, String prefix) {
        var builder = new StreamsBuilder();
        var store = Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore(STORE_NAME), Serdes.String(), Json.createSerde(Profile.class));
        builder.addStateStore(HAS_RECORD_CACHE ? store.withCachingEnabled() : store);
        var recommendationSerde = Json.createSerde(Recommendation.class);
        var topics = List.of(prefix + ".behaviour", prefix + ".location", prefix + ".travel");
        builder.stream(topics, Consumed.with(Serdes.String(), Json.createSerde(Event.class)))
                .processValues(() -> new EventProcessor(recommender), STORE_NAME)
                .to(prefix + ".recommendations", Produced.with(Serdes.String(), recommendationSerde));
        return builder.build();
    }

    private static final class EventProcessor implements FixedKeyProcessor<String, Event, Recommendation> {
        private final Recommender recommender;
        private FixedKeyProcessorContext<String, Recommendation> context;
        private KeyValueStore<String, Profile> profiles;

        EventProcessor(Recommender recommender) {
            this.recommender = recommender;
        }

        @Override
        public void init(FixedKeyProcessorContext<String, Recommendation> context) {
            this.context = context;
            profiles = context.getStateStore(STORE_NAME);
        }

        @Override
        public void process(FixedKeyRecord<String, Event> record) {
            Profile profile = Objects.requireNonNullElseGet(profiles.get(record.key()), Profile::new);
            Recommendation recommendation = recommender.processEvent(profile, record.value());
            profiles.put(record.key(), profile);
            context.forward(record.withValue(recommendation));
        }
    }
}
