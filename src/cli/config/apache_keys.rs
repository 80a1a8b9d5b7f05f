//! The keys of an Apache broker's file, and why those that have no setting here have none.
//!
//! They are the setters of its `BrokerConfig`, `MessageStoreConfig`, `AuthConfig` and two Netty configurations.

#[derive(Clone)]
pub enum Fate {
    Carried {
        key: &'static str,
        value: toml::Value,
        remark: &'static str,
    },
    NotNeeded(&'static str),
    /// pintle does not do what the key asks for.
    Differs(&'static str),
    Unknown,
}

pub const ACCESS_CONTROL: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];

const USERS: &str = "users are not imported; set admin_secret_file, and make them with `pintle user`";
const REPLICATION: &str = "replication is set up with peers; see docs/cluster.md";
const DELAY_LEVELS: &str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";

/// Keys, the value by which pintle always goes, and what that means.
const FIXED: &[(&str, &str, &str)] = &[
    ("aclEnable authenticationEnabled authorizationEnabled", "false", USERS),
    ("brokerId", "0", REPLICATION),
    ("brokerRole", "ASYNC_MASTER", REPLICATION),
    ("enableDLegerCommitLog enableControllerMode enableSlaveActingMaster asyncLearner", "false", REPLICATION),
    ("totalReplicas inSyncReplicas minInSyncReplicas", "1", REPLICATION),
    ("brokerPermission", "6", "permissions are set for each topic"),
    ("defaultTopicQueueNums", "8", "a topic has 8 queues unless it is created with another number"),
    ("autoCreateSubscriptionGroup", "true", "groups are always created on first use"),
    ("maxMessageSize", "4194304", "a message may have up to 4 MiB"),
    ("messageDelayLevel", DELAY_LEVELS, "the delay levels are Apache's 18 defaults"),
    ("transactionTimeOut", "6000", "the first check-back comes after 6 s"),
    ("transactionCheckInterval", "30000", "check-backs come every 30 s"),
    ("transactionCheckMax", "15", "a transaction is checked back 15 times, and then stays open"),
    ("rejectTransactionMessage", "false", "transactions are always taken"),
    ("rejectPullConsumerEnable disableConsumeIfConsumerReadSlowly", "false", "no consumer is shut out"),
    ("enablePropertyFilter filterSupportRetry", "true", "SQL filters are always on"),
    ("recallMessageEnable timerWheelEnable", "true", "timers and recall are always on"),
    ("timerStopEnqueue", "false", "timers cannot be paused"),
    ("traceTopicEnable traceOn", "true", "traces are always taken"),
    ("msgTraceTopicName", "RMQ_SYS_TRACE_TOPIC", "the built-in trace topic is RMQ_SYS_TRACE_TOPIC"),
    ("regionId", "DefaultRegion", "the region is DefaultRegion"),
    ("messageIndexEnable", "true", "keys are always indexed"),
    ("longPollingEnable litePullMessageEnable", "true", "long polls and lite pulls are always served"),
    ("defaultMessageRequestMode", "PULL", "push consumers pull, unless POP is set for their group"),
    ("priorityOrderAsc", "true", "a higher number is a higher priority"),
    ("enableLmq enableMultiDispatch", "true", "lite topics are always on, for gRPC clients only"),
    ("serverChannelMaxIdleTimeSeconds", "120", "a connection is closed after 120 s of silence"),
    ("useTLS", "false", "every port has TLS; set tls = \"required\" to insist on it"),
    ("fetchNamesrvAddrByAddressServer fetchNameSrvAddrByDnsLookup", "false", "name_servers lists them"),
    ("metricsExporterType", "DISABLE", "Prometheus can always read /metrics on http_port"),
];

/// Keys whose value makes no difference.
const OTHERS: &[(&str, Fate)] = &[
    (
        "aclCacheExpiredSecond aclCacheMaxNum aclCacheRefreshSecond authConfigPath \
         authenticationMetadataProvider authenticationProvider authenticationStrategy \
         authenticationWhitelist authorizationMetadataProvider authorizationProvider authorizationStrategy \
         authorizationWhitelist clusterName configName initAuthenticationUser \
         innerClientAuthenticationCredentials migrateAuthFromV1Enabled \
         statefulAuthenticationCacheExpiredSecond statefulAuthenticationCacheMaxNum \
         statefulAuthorizationCacheExpiredSecond statefulAuthorizationCacheMaxNum userCacheExpiredSecond \
         userCacheMaxNum userCacheRefreshSecond",
        Fate::Differs(USERS),
    ),
    ("controllerAddr dLegerPeers haMasterAddress", Fate::Differs(REPLICATION)),
    ("messageStorePlugIn", Fate::Differs("pintle has no plug-ins and no tiered storage")),
    (
        "compactionCqMappedFileSize compactionMappedFileSize compactionScheduleInternal compactionThreadNum \
         enableCompaction maxOffsetMapSize",
        Fate::Differs("pintle has no compacted topics"),
    ),
    ("timerMaxDelaySec", Fate::Differs("a timer may be up to 366 days ahead")),
    ("deleteWhen", Fate::NotNeeded("messages expire continuously")),
    (
        "diskMaxUsedSpaceRatio diskSpaceCleanForciblyRatio diskSpaceWarningLevelRatio \
         logicalDiskSpaceCleanForciblyThreshold replicasPerDiskPartition",
        Fate::NotNeeded("disk_reserve, when_full and retention_size govern a filling disk"),
    ),
    (
        "brokerConfigPath readOnlyCommitLogStorePaths rocketmqHome storePathBrokerIdentity \
         storePathDLedgerCommitLog storePathEpochFile",
        Fate::NotNeeded("everything is stored in data_dir"),
    ),
    (
        "ackMessageThreadPoolNums ackThreadPoolQueueCapacity adminBrokerThreadPoolNums \
         adminBrokerThreadPoolQueueCapacity asyncSendEnable batchDispatchRequestThreadPoolNums \
         clientCallbackExecutorThreads clientManageThreadPoolNums clientManagerThreadPoolQueueCapacity \
         clientWorkerThreads consumerManageThreadPoolNums consumerManagerThreadPoolQueueCapacity \
         debugLockEnable dispatchCqThreads dispatchFromSenderThread enableBuildConsumeQueueConcurrently \
         endTransactionPoolQueueCapacity endTransactionThreadPoolNums heartbeatThreadPoolNums \
         heartbeatThreadPoolQueueCapacity litePullMessageThreadPoolNums litePullThreadPoolQueueCapacity \
         loadBalanceProcessorThreadPoolNums loadBalanceThreadPoolQueueCapacity \
         processReplyMessageThreadPoolNums pullMessageThreadPoolNums pullThreadPoolQueueCapacity \
         putMessageFutureThreadPoolNums putThreadPoolQueueCapacity queryMessageThreadPoolNums \
         queryThreadPoolQueueCapacity recoverConcurrently recoverThreadPoolNums replyThreadPoolQueueCapacity \
         sendMessageThreadPoolNums sendThreadPoolQueueCapacity serverCallbackExecutorThreads \
         serverSelectorThreads serverWorkerThreads spinLockCollisionRetreatOptimalDegree \
         timerGetMessageThreadNum timerPutMessageThreadNum topicQueueLockNum \
         transactionCheckRocksdbCoreThreads transactionCheckRocksdbMaxThreads useABSLock \
         useReentrantLockWhenPutMessage",
        Fate::NotNeeded("there is one thread for each of the cpus, with no pools or locks"),
    ),
    (
        "brokerFastFailureEnable clientAsyncSemaphoreValue clientOnewaySemaphoreValue \
         consumerFallbehindThreshold enableNetWorkFlowControl maxAsyncPutMessageRequests \
         osPageCacheBusyTimeOutMills putMessageTimeout serverAsyncSemaphoreValue serverOnewaySemaphoreValue \
         waitTimeMillsInAckQueue waitTimeMillsInAdminBrokerQueue waitTimeMillsInHeartbeatQueue \
         waitTimeMillsInLitePullQueue waitTimeMillsInPullQueue waitTimeMillsInSendQueue \
         waitTimeMillsInTransactionQueue",
        Fate::NotNeeded("under overload pintle slows senders down, within its memory"),
    ),
    (
        "bottomMostCompressionTypeForConsumeQueueStore cleanRocksDBDirtyCQIntervalMin \
         combineAssignOffsetCQType combineCQEnableCheckSelf combineCQLoadingCQTypes \
         combineCQMaxExtraSearchCommitLogFiles combineCQPreferCQType combineCQUseRocksdbForLmq \
         enableRocksDBLog indexRocksDBEnable iteratorWhenUseRocksdbConsumeQueue maxRocksDBIndexQueryDays \
         memTableFlushIntervalMs realTimePersistRocksDBConfig rocksdbCQDoubleWriteEnable \
         rocksdbCompressionType rocksdbFlushWalFrequency rocksdbWalFileRollingThreshold \
         statRocksDBCQIntervalSec storeType timerRocksDBEnable timerRocksDBPrecisionMs \
         timerRocksDBRollIntervalHours timerRocksDBRollMaxTps timerRocksDBRollRangeHours \
         timerRocksDBStopScan timerRocksDBTimeExpiredMaxTps transRocksDBEnable \
         transactionCheckRocksdbQueueCapacity useSeparateStorePathForRocksdbCQ useSingleRocksDBForAllConfigs",
        Fate::NotNeeded("there is no RocksDB"),
    ),
    (
        "accountStatsEnable accountStatsPrintZeroValues autoDeleteUnusedStats commercialBaseCount \
         commercialSizePerMsg diskFallRecorded enableConnectionMetrics enableDetailStat \
         enableLagAndDlqMetrics enableLitePopLog enableLmqStats enableMessageStoreMetrics enablePopLog \
         enablePopMetrics enableRemotingMetrics enableRequestMetrics enableScheduleMessageStats \
         enableStatsMetrics enableTransactionMetrics estimateAccumulation isolateLogEnable \
         liteLagCountMetricsEnable liteLagLatencyCollectEnable liteLagLatencyMetricsEnable \
         liteLagLatencyTopK maxConsumeQueueScan maxStatsIdleTimeInMinutes metricGrpcExporterIntervalInMills \
         metricGrpcExporterTimeOutInMills metricLoggingExporterIntervalInMills \
         metricsExportBatchMaxDataPoints metricsGrpcExporterHeader metricsGrpcExporterTarget metricsInDelta \
         metricsLabel metricsOtelCardinalityLimit metricsPromExporterHost metricsPromExporterPort \
         printChannelGroups printChannelGroupsMinNum sampleCountThreshold timerEnableCheckMetrics \
         timerMetricSmallThreshold transactionMetricFlushInterval",
        Fate::NotNeeded("it tunes Apache's own statistics and logs"),
    ),
    (
        "allAckInSyncStateSet brokerElectionPriority brokerHeartbeatInterval brokerIP2 \
         brokerNotActiveTimeoutMillis checkSyncStateSetPeriod cleanOfflineBrokerInterval \
         consumerOffsetUpdateVersionStep controllerHeartBeatTimeoutMills dLegerGroup dLegerSelfId \
         delayOffsetUpdateVersionStep duplicationEnable enableAutoInSyncReplicas enableBatchPush \
         enableRemoteEscape fetchControllerAddrByDnsLookup forwardTimeout haFlowControlEnable \
         haHousekeepingInterval haMaxGapNotInSync haMaxTimeSlaveNotCatchup haSendHeartbeatInterval \
         haTransferBatchSize lockInStrictMode maxChecksumRange maxSlaveResendLength offsetCheckInSlave \
         preferredLeaderId sendHeartbeatTimeoutMillis skipPreOnline slaveReadEnable slaveTimeout \
         syncBrokerMemberGroupPeriod syncBrokerMetadataPeriod syncControllerMetadataPeriod syncFromLastFile \
         syncMasterFlushOffsetWhenStartup maxHaTransferByteInSecond",
        Fate::NotNeeded(
            "it tunes Apache's replication; pintle's nodes elect masters and keep in step themselves",
        ),
    ),
    (
        "appendTopicForTimerDeleteKey enableScheduleAsyncDeliver mappedFileSizeTimerLog \
         scheduleAsyncDeliverMaxPendingLimit scheduleAsyncDeliverMaxResendNum2Blocked \
         timerColdDataCheckIntervalMs timerCongestNumEachSlot timerEnableRetryUntilSuccess \
         timerFlushIntervalMs timerInterceptDelayLevel timerPrecisionMs timerProgressLogIntervalMs \
         timerRecallToTimeWheelEnable timerRecallToTimelineEnable timerReputServiceCorePoolSize \
         timerReputServiceMaxPoolSize timerReputServiceQueueCapacity timerRollWindowSlot \
         timerSkipUnknownError timerWheelSnapshotFlush timerWheelSnapshotIntervalMs",
        Fate::NotNeeded("timers are exact to the millisecond, and need no tuning"),
    ),
    (
        "transWriteOriginTransHalfEnable transactionOpBatchInterval transactionOpMsgMaxSize",
        Fate::NotNeeded("transactions are records in the log, and need no tuning"),
    ),
    (
        "appendAckAsync appendCkAsync clearRetryTopicWhenDeleteTopic defaultPopShareQueueNum \
         enableNotifyAfterPopOrderLockRelease enableNotifyBeforePopCalculateLag enablePopBatchAck \
         enablePopBufferMerge enablePopMessageThreshold enableRetryTopicV2 enableSkipLongAwaitingAck \
         initPopOffsetByCheckMsgInMem maxPopPollingSize popCkMaxBufferSize popCkOffsetMaxQueueSize \
         popCkStayBufferTime popCkStayBufferTimeOut popConsumerFSServiceInit popConsumerKVServiceEnable \
         popConsumerKVServiceInit popConsumerKVServiceLog popFromRetryProbability \
         popFromRetryProbabilityForPriority popInflightMessageThreshold popLongPollingForceNotifyInterval \
         popPollingMapExpireTimeSeconds popPollingMapSize popPollingSize popResponseReturnActualRetryTopic \
         popReviveConcurrency popReviveMaxAttemptTimes popReviveMaxReturnSizePerRead \
         popReviveSkipIfGroupAbsent retrieveMessageFromPopRetryTopicV1 reviveAckWaitMs reviveInterval \
         reviveMaxSlow reviveQueueNum reviveScanTime skipWhenCKRePutReachMaxTimes useSeparateRetryQueue",
        Fate::NotNeeded("POP leases are records in the log, and need no tuning"),
    ),
    (
        "enableLiteEventMode enableLmqQuota liteEventCheckInterval liteEventFullDispatchDelayTime \
         liteEventFullDispatchDelayTimeForWildcardGroup liteSubscriptionCheckInterval \
         liteSubscriptionCheckTimeoutMills liteTtlCheckInterval maxClientEventCount maxLiteSubscriptionCount \
         maxLmqConsumeQueueNum minLiteTTl",
        Fate::NotNeeded("lite topics need no tuning"),
    ),
    (
        "enableCalcFilterBitMap expectConsumerNumUseFilter filterDataCleanTimeSpan maxErrorRateOfBloomFilter \
         maxFilterMessageSize maxMessageFilterNumForNotification useMessageFilterForNotification",
        Fate::NotNeeded("filters are evaluated as messages are read, with no bitmaps"),
    ),
    (
        "commitCommitLogLeastPages commitCommitLogThoroughInterval commitIntervalCommitLog \
         commitLogForceSwapMapInterval commitLogRecoverMaxNum commitLogSwapMapInterval \
         commitLogSwapMapReserveFileNum enableRunningFlagsInFlush flushCommitLogLeastPages \
         flushCommitLogThoroughInterval flushCommitLogTimed flushConsumeQueueLeastPages \
         flushConsumeQueueThoroughInterval flushConsumerOffsetHistoryInterval flushConsumerOffsetInterval \
         flushDelayOffsetInterval flushIntervalCommitLog flushIntervalConsumeQueue \
         flushLeastPagesWhenWarmMapedFile persistConsumerOffsetIncrementally syncFlushTimeout \
         wakeCommitWhenPutMessage wakeFlushWhenPutMessage",
        Fate::NotNeeded("flush is the only choice; writes are gathered without a timer"),
    ),
    (
        "accessMessageInMemoryHotRatio accessMessageInMemoryMaxRatio cgColdReadThreshold \
         cleanSwapedMapInterval coldCtrStrategyEnable coldDataFlowControlEnable coldDataScanEnable \
         dataReadAheadEnable destroyMapedFileIntervalForcibly fastFailIfNoBufferInStorePool \
         globalColdReadThreshold logicQueueForceSwapMapInterval logicQueueSwapMapInterval \
         logicQueueSwapMapReserveFileNum mappedFileSizeCommitLog mappedFileSizeConsumeQueue \
         mappedFileSizeConsumeQueueExt mappedFileSwapEnable mapperFileSizeBatchConsumeQueue sampleSteps \
         sharedByteBufferNum transferMsgByHeap transientStorePoolEnable transientStorePoolSize \
         usePIDColdCtrStrategy warmMapedFileEnable writeWithoutMmap",
        Fate::NotNeeded("files are read and written directly, and caches share the one memory setting"),
    ),
    (
        "autoMessageVersionOnTopicLen bitMapLengthConsumeQueueExt checkCRCOnRecover \
         checkCommitLogOffsetOnRecover cleanResourceInterval correctLogicMinOffsetForceInterval \
         correctLogicMinOffsetSleepInterval deleteCommitLogFilesInterval deleteConsumeQueueFilesInterval \
         deleteFileBatchMax disappearTimeAfterStart dispatchCqCacheNum enableAcceleratedRecovery \
         enableAsyncReput enableCleanExpiredOffset enableConsumeQueueExt \
         enableLogConsumeQueueRepeatedlyBuildWhenRecover enabledAppendPropCRC forceVerifyPropCRC \
         indexFileReadEnable indexFileWriteEnable maxBatchDeleteFilesNum maxHashSlotNum maxIndexNum \
         maxRecoveryCommitlogFiles messageIndexSafe putConsumeQueueDataByFileChannel putMsgIndexHightWater \
         readUnCommitted recheckReputOffsetFromCq redeleteHangedFileInterval searchBcqByCacheEnable \
         travelCqFileNumWhenGetMessage",
        Fate::NotNeeded("it tunes Apache's store; pintle's sizes, checks and recovers itself"),
    ),
    (
        "defaultQueryMaxNum maxMsgsNumBatch maxTopicLength maxTransferBytesOnMessageInDisk \
         maxTransferBytesOnMessageInMemory maxTransferCountOnMessageInDisk maxTransferCountOnMessageInMemory \
         pullBatchMaxMessageCount shortPollingTimeMills",
        Fate::NotNeeded("the limits on requests and replies are fixed; see docs/configuration.md"),
    ),
    (
        "compatibleWithOldNameSrv compressedRegister enableSingleTopicRegister \
         enableSplitMetadata enableSplitRegistration fetchNamesrvAddrInterval forceRegister \
         loadBalancePollNameServerInterval registerBrokerTimeoutMills registerNameServerPeriod \
         scanAvailableNameSrv splitMetadataSize splitRegistrationSize updateNameServerAddrPeriod",
        Fate::NotNeeded("pintle registers at each change, and every 30 s"),
    ),
    (
        "channelExpiredTimeout channelNotActiveInterval clientChannelMaxIdleTimeSeconds \
         clientCloseSocketIfTimeout clientPooledByteBufAllocatorEnable clientSocketRcvBufSize \
         clientSocketSndBufSize connectTimeoutMillis disableCallbackExecutor disableNettyWorkerGroup \
         enableFastChannelEventProcess enableReconnectForGoAway enableShutdownGracefully \
         maxReconnectIntervalTimeSeconds serverNettyWorkerGroupEnable \
         serverPooledByteBufAllocatorEnable serverSocketBacklog serverSocketRcvBufSize \
         serverSocketSndBufSize shutdownWaitTimeSeconds socksProxyConfig useEpollNativeSelector \
         writeBufferHighWaterMark writeBufferLowWaterMark",
        Fate::NotNeeded("it tunes Apache's network layer"),
    ),
    (
        "allowRecallWhenBrokerNotWriteable broadcastOffsetExpireMaxSecond broadcastOffsetExpireSecond \
         brokerTopicEnable clusterTopicEnable configBlackList configManagerVersion \
         enableBroadcastOffsetStore enableCreateSysGroup enableMixedMessageType highSpeedMode \
         inBrokerContainer notifyConsumerIdsChangedEnable realTimeNotifyConsumerChange \
         startAcceptSendRequestTimeStamp storeReplyMessageEnable subscriptionExpiredTimeout \
         useServerSideResetOffset useStaticSubscription validateSystemTopicWhenUpdateTopic \
         serverLoadBalancerEnable enableRegisterProducer",
        Fate::Differs("pintle has no such choice; docs/compatibility.md says what it does"),
    ),
];

/// The keys that the import turns into settings.
const CONVERTED: &str = "brokerClusterName brokerName listenPort haListenPort bindAddress brokerIP1 namesrvAddr \
    autoCreateTopicEnable flushDiskType fileReservedTime cleanFileForciblyEnable storePathRootDir storePathCommitLog";

fn lists(keys: &str, key: &str) -> bool {
    keys.split(' ').any(|it| it == key)
}

pub fn is_known(key: &str) -> bool {
    lists(CONVERTED, key) || !matches!(fate(key, ""), Fate::Unknown)
}

/// Of a key that is not converted.
pub fn fate(key: &str, value: &str) -> Fate {
    match FIXED.iter().find(|(keys, ..)| lists(keys, key)) {
        Some((_, ours, meaning)) if value.eq_ignore_ascii_case(ours) => Fate::NotNeeded(meaning),
        Some((_, _, meaning)) => Fate::Differs(meaning),
        None => {
            OTHERS.iter().find(|(keys, _)| lists(keys, key)).map_or(Fate::Unknown, |(_, fate)| fate.clone())
        }
    }
}
