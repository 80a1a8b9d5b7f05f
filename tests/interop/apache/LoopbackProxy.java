import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.proxy.ProxyMode;
import org.apache.rocketmq.proxy.ProxyStartup;
import org.apache.rocketmq.proxy.config.ConfigurationManager;
import org.apache.rocketmq.proxy.config.ProxyConfig;
import org.apache.rocketmq.proxy.grpc.GrpcServerBuilder;
import org.apache.rocketmq.proxy.grpc.v2.GrpcMessagingApplication;
import org.apache.rocketmq.proxy.processor.DefaultMessagingProcessor;
import org.apache.rocketmq.proxy.processor.MessagingProcessor;
import org.apache.rocketmq.proxy.service.cert.TlsCertificateManager;

/**
 * Apache's broker and gRPC proxy in one process, on loopback. The proxy's own launcher has no setting for
 * the address, and also opens a second remoting port that nothing here uses.
 */
public final class LoopbackProxy extends ProxyStartup {
    private LoopbackProxy() { }

    public static void main(String[] arguments) {
        try {
            initConfiguration(parseCommandLineArgument(arguments));
            serve(ConfigurationManager.getProxyConfig());
        } catch (Exception e) {
            // The threads already started would keep a half-started server alive.
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void serve(ProxyConfig config) throws Exception {
        BrokerController broker = createBrokerController();
        broker.start();
        MessagingProcessor processor = ProxyMode.isLocalMode(config.getProxyMode())
                ? DefaultMessagingProcessor.createForLocalMode(broker)
                : DefaultMessagingProcessor.createForClusterMode();
        processor.start();
        GrpcMessagingApplication service = GrpcMessagingApplication.create(processor);
        service.start();
        new Listener(config.getGrpcServerPort()).addService(service).configInterceptor().build().start();
        System.out.println("The proxy boot success, gRPC on 127.0.0.1:" + config.getGrpcServerPort());
    }

    private static final class Listener extends GrpcServerBuilder {
        Listener(int port) throws Exception {
            super(createServerExecutor(), port, new TlsCertificateManager());
            Field addresses = NettyServerBuilder.class.getDeclaredField("listenAddresses");
            addresses.setAccessible(true);
            addresses.set(serverBuilder, List.of(new InetSocketAddress(InetAddress.getLoopbackAddress(), port)));
        }
    }
}
