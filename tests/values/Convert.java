import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.Date;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.json.JsonConverter;

/** Prints a key and a value as Kafka Connect's JsonConverter writes them, under each decimal format. */
public class Convert {
    public static void main(String[] arguments) {
        Schema keySchema = SchemaBuilder.struct().field("id", Decimal.schema(0)).build();
        Schema schema = SchemaBuilder.struct()
            .field("amount", Decimal.schema(2))
            .field("refund", Decimal.builder(2).optional().build())
            .field("huge", Decimal.schema(-3))
            .field("day", org.apache.kafka.connect.data.Date.SCHEMA)
            .field("clock", Time.SCHEMA)
            .field("at", Timestamp.SCHEMA)
            .field("gust", Schema.FLOAT64_SCHEMA)
            .field("prices", SchemaBuilder.array(Decimal.schema(1)).build())
            .field("fees", SchemaBuilder.map(Schema.STRING_SCHEMA, Decimal.schema(1)).build())
            .field("label", Schema.BOOLEAN_SCHEMA)
            .build();
        Struct key = new Struct(keySchema).put("id", new BigDecimal("9007199254740993"));
        Struct value = new Struct(schema)
            .put("amount", new BigDecimal("-67.18"))
            .put("huge", new BigDecimal("12E+3"))
            .put("day", new Date(2 * 86_400_000L))
            .put("clock", new Date(1_500L))
            .put("at", new Date(1_700_000_000_000L))
            .put("gust", Double.NaN)
            .put("prices", List.of(new BigDecimal("0.5"), new BigDecimal("12.8")))
            .put("fees", Map.of("card", new BigDecimal("1.5")))
            .put("label", true);
        for (String format : List.of("BASE64", "NUMERIC")) {
            for (Struct item : List.of(key, value)) {
                try (JsonConverter converter = new JsonConverter()) {
                    converter.configure(Map.of("decimal.format", format), item == key);
                    byte[] written = converter.fromConnectData("rows", item.schema(), item);
                    System.out.println(new String(written, StandardCharsets.UTF_8));
                }
            }
        }
    }
}
