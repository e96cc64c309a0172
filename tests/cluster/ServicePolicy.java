import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses what two services' documentation says that they refuse. A topic's name chooses the service. */
public class ServicePolicy implements CreateTopicPolicy {
    private static final Set<String> SERVERLESS =
        Set.of("cleanup.policy", "compression.type", "max.message.bytes", "retention.bytes", "retention.ms");

    public void validate(RequestMetadata request) {
        request.configs().forEach((name, value) -> {
            boolean isRefused = request.topic().startsWith("serverless")
                ? !SERVERLESS.contains(name)
                : name.equals("min.cleanable.dirty.ratio")
                    || name.equals("segment.bytes") && Long.parseLong(value) < 52_428_800;
            if (isRefused && !request.topic().startsWith("__")) {
                throw new PolicyViolationException("Config property '" + name + "' is not allowed");
            }
        });
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
