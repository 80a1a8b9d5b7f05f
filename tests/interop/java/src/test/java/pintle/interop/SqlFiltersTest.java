package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** SQL92 over properties: what each expression selects from one set of messages. */
class SqlFiltersTest extends Fixture {
    /** Each message's body, then its properties. */
    private static final List<String> MESSAGES = List.of(
            "one a=1 b=2 s=apple f=1.5 t=true TAGS=red",
            "five a=5 b=5 s=banana f=2.0 t=false TAGS=blue",
            "ten a=10 b=2 s=it's f=-0.5 t=TRUE big=5000000000",
            "minus a=-3 s=Apple t=yes $x_1=7",
            "half a=1.5 b=1 s=pineapple",
            "word a=x s=苹果",
            "bare");

    private static MessageQueue queue;

    @BeforeAll
    static void store() throws Exception {
        queue = newQueue();
        for (String line : MESSAGES) {
            String[] words = line.split("[ =]");
            Message message = message(queue.getTopic(), words[0]);
            for (int i = 1; i < words.length; i += 2) {
                MessageAccessor.putProperty(message, words[i], words[i + 1]);
            }
            send(queue, message);
        }
        awaitMaxOffset(queue, MESSAGES.size());
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            a = 5                                  | five
            a <> 5                                 | one ten minus
            a > 1                                  | five ten
            a >= 1                                 | one five ten
            a < 5                                  | one minus
            a <= -3                                | minus
            1 < a                                  | five ten
            a > 1.0                                | five ten half
            a > 1 OR s = 'pineapple'               | five ten
            s = 'pineapple' OR a > 1               | five ten half
            f = 1.5                                | one
            f < -0.25                              | ten
            f >= 1.5e0                             | one five
            big > 4000000000                       | ten
            big = 5000000000L                      | ten
            a > b                                  | ten half
            a = b                                  | five bare
            a BETWEEN 1 AND 5                      | one five
            a NOT BETWEEN 1 AND 5                  | ten minus
            f BETWEEN -1.0 AND 1.5                 | one ten
            s = 'apple'                            | one
            s <> 'apple'                           | five ten minus half word
            s = 'it''s'                            | ten
            s = '苹果'                               | word
            a = '5'                                | five
            s IN ('apple', 'banana')               | one five
            s NOT IN ('apple', 'banana')           | ten minus half word
            s CONTAINS 'pple'                      | one minus half
            s NOT CONTAINS 'pple'                  | five ten word
            s STARTSWITH 'app'                     | one
            s NOT STARTSWITH 'app'                 | five ten minus half word
            s ENDSWITH 'apple'                     | one half
            s NOT ENDSWITH 'apple'                 | five ten minus word
            s CONTAINS ''                          | ``
            NOT (s CONTAINS 'pple')                | five ten word bare
            t = TRUE                               | one ten
            t = FALSE                              | five minus
            TRUE                                   | one five ten minus half word bare
            FALSE                                  | ``
            b IS NULL                              | minus word bare
            b IS NOT NULL                          | one five ten half
            NOT (b = 2)                            | five half
            b = 2 OR s = 'Apple'                   | one ten minus
            NOT (b = 2 OR s = 'banana')            | half
            NOT (b = 2 AND s = 'Apple')            | one five ten half word
            NOT a = 5                              | ``
            NOT t = TRUE                           | one five ten minus
            s = 'apple' OR s = 'banana' AND b = 5  | one five
            (s = 'apple' OR s = 'banana') AND b = 5 | five
            TAGS = 'red' or TAGS in ('blue')       | one five
            A = 5                                  | ``
            $x_1 = 7                               | minus
            a /* between */ = 5                    | five
            """)
    void selects(String expression, String expected) throws Exception {
        assertEquals(expected, String.join(" ", bodies(select(queue, expression))));
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "a >", "a = 1 AND", "(a = 1", "a != 1", "s > 'a'", "s = 'open", "a = NULL",
        "a BETWEEN 5 AND 1", "a IN (1, 2)", "s IN ()", "s CONTAINS 1", "5"})
    void doesNotCompile(String expression) throws Exception {
        check(expression).expect(Codes.BAD_SUBSCRIPTION);
        // Apache answers a pull that carries such a filter with every message.
        Request.sqlPull(queue, 0, expression).expect(differs(Codes.SUCCESS, Codes.BAD_SUBSCRIPTION));
    }

    /** Apache stops reading at the first thing it does not know, and then matches nothing. */
    @ParameterizedTest
    @ValueSource(strings = {"a + 1 = 2", "s LIKE 'a%'"})
    void anUnknownOperator(String expression) throws Exception {
        check(expression).expect(differs(Codes.SUCCESS, Codes.BAD_SUBSCRIPTION));
    }

    @Test
    void zeroAsAFloat() throws Exception {
        check("f < 0.0").expect(differs(Codes.BAD_SUBSCRIPTION, Codes.SUCCESS));
    }

    @Test
    void theCheckPassesAGoodExpression() throws Exception {
        check("a > 1").expect(Codes.SUCCESS);
    }

    @Test
    @PintleOnly
    void anErrorNamesItsPosition() throws Exception {
        String remark = check("a = 1 AND b ! 2").expect(Codes.BAD_SUBSCRIPTION).getRemark();
        assertTrue(remark.contains("position 13"), remark);
    }

    @Test
    @PintleOnly
    void lengthAndDepthAreLimited() throws Exception {
        check("(".repeat(2_000) + "a = 1" + ")".repeat(2_000)).expect(Codes.BAD_SUBSCRIPTION);
        check("a = 1 OR ".repeat(100_000) + "a = 1").expect(Codes.BAD_SUBSCRIPTION);
    }

    private static Request check(String expression) {
        return new Request(Codes.CHECK_FILTER).json("""
                {`clientId`:`checker`,`group`:`raw-consumers`,
                `subscriptionData`:{`topic`:`%s`,`subString`:`%s`,`expressionType`:`SQL92`}}""",
                queue.getTopic(), expression);
    }
}
