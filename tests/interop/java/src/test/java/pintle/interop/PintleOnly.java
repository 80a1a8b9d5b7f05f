package pintle.interop;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;

/** A scenario for something that Apache RocketMQ lacks, or does too slowly or erratically to assert. */
@Retention(RetentionPolicy.RUNTIME)
@Tag("not-apache")
@interface PintleOnly { }
