<?xml version="1.0" encoding="UTF-8"?>
<!-- Scenarios for the stock Java client. scripts/interop starts a broker and runs them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pintle</groupId>
  <artifactId>interop-java</artifactId>
  <version>0</version>

  <properties>
    <client.version>5.5.0</client.version>
    <interop.nameServer>127.0.0.1:9876</interop.nameServer>
    <interop.broker>pintle</interop.broker>
    <interop.output>${project.build.directory}/run</interop.output>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>${client.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.11.4</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <!-- Classes move between client versions, so each version is compiled apart. -->
    <directory>${project.basedir}/../../../target/interop/java-${client.version}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <configLocation>${project.basedir}/checkstyle.xml</configLocation>
          <includeTestSourceDirectory>true</includeTestSourceDirectory>
        </configuration>
        <executions>
          <execution>
            <phase>validate</phase>
            <goals><goal>check</goal></goals>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.2</version>
        <configuration>
          <!-- The client keeps its logs and offsets under user.home. -->
          <argLine>-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 "-Duser.home=${interop.output}"</argLine>
          <systemPropertyVariables>
            <interop.nameServer>${interop.nameServer}</interop.nameServer>
            <interop.broker>${interop.broker}</interop.broker>
            <junit.jupiter.execution.timeout.default>60s</junit.jupiter.execution.timeout.default>
            <!-- Only classes that ask for it run concurrently. They mostly wait, hence the many threads. -->
            <junit.jupiter.execution.parallel.enabled>true</junit.jupiter.execution.parallel.enabled>
            <junit.jupiter.execution.parallel.config.strategy>fixed</junit.jupiter.execution.parallel.config.strategy>
            <junit.jupiter.execution.parallel.config.fixed.parallelism>20</junit.jupiter.execution.parallel.config.fixed.parallelism>
            <rocketmq.client.rebalance.waitInterval>3000</rocketmq.client.rebalance.waitInterval>
          </systemPropertyVariables>
        </configuration>
        <!-- The client reads its header encoding once per JVM, so scenarios run in two. -->
        <executions>
          <execution>
            <id>default-test</id>
            <configuration>
              <reportsDirectory>${interop.output}/json</reportsDirectory>
              <excludedGroups>not-${interop.broker}</excludedGroups>
              <systemPropertyVariables>
                <rocketmq.serialize.type>JSON</rocketmq.serialize.type>
              </systemPropertyVariables>
            </configuration>
          </execution>
          <execution>
            <id>binary-headers</id>
            <goals><goal>test</goal></goals>
            <configuration>
              <reportsDirectory>${interop.output}/binary</reportsDirectory>
              <excludedGroups>not-${interop.broker},not-binary</excludedGroups>
              <systemPropertyVariables>
                <rocketmq.serialize.type>ROCKETMQ</rocketmq.serialize.type>
              </systemPropertyVariables>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>before-pop</id>
      <activation>
        <property><name>client.withoutPop</name></property>
      </activation>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-compiler-plugin</artifactId>
            <configuration>
              <testExcludes><testExclude>**/Pop*.java</testExclude></testExcludes>
            </configuration>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
