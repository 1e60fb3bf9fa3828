# Known failures. The first entry that matches wins, so narrow ones come before broad ones.
# The keys are described in signatures.py. Patterns are Python regular expressions.
# `infrastructure` excuses a patch: give it only to a message that a patch could not plausibly cause.
signatures:
  # Harmless
  - name: waiting-for-workers
    cause: none
    any_level: true
    match: ['No available shared memory broadcast block found']
    hint: The workers are busy, most often compiling kernels. If it never ends, one of them hangs.
  - name: request-abandoned
    cause: none
    match: ['^(asyncio\.\S*CancelledError|starlette\.requests\.ClientDisconnect|GeneratorExit|SystemExit: 0$)']
    hint: A request or a task was cancelled, which is not a fault.

  # The node
  - name: driver-mismatch
    cause: infrastructure
    any_level: true
    match:
      - 'Error 80[34]\b|unsupported display driver|forward compatibility was attempted'
      - 'NVIDIA driver on your system is too old|driver version is insufficient'
      - 'Driver/library version mismatch|LibRmVersionMismatch'
      - 'unsatisfied condition: cuda'
    hint: The node's NVIDIA driver does not suit the image's CUDA. Update the driver, or use an image built for it.
  - name: toolkit-mismatch
    cause: infrastructure
    match:
      - 'compiled with an unsupported toolchain|UnsupportedPtxVersion|UNSUPPORTED_PTX_VERSION|Unsupported \.version'
      - 'Unsupported gpu architecture|is not defined for option .gpu-name'
      - 'lib(cudart|cublas|cublasLt|cudnn|nvrtc|nvJitLink|cusparse|cusparseLt|nccl)[\w.-]{0,30}( \(deleted\))?: cannot open'
      - 'Could not find nvcc|nvcc: (command )?not found|No such file or directory: .\S*nvcc|Failed to find C compiler'
      - 'fatal error: (Python|cuda\w*|cublas\w*|curand\w*|nvrtc)\.h: No such file'
      - 'compiler and CUDA toolkit headers are incompatible|detected CUDA version .{1,12} mismatches'
      - 'were compiled with different CUDA|cannot find -lcuda'
      - 'No such file or directory: .(ninja|ptxas|gcc|g\+\+).$|InvalidCxxCompiler|CUDA_HOME environment variable is not'
    hint: The CUDA toolkit or compiler is missing, or does not suit this driver and GPU. Use an image built for them.
  - name: no-kernel-image
    cause: infrastructure
    match:
      - 'no kernel image is available|NoKernelImageForDevice|NO_BINARY_FOR_GPU'
      - 'is not compatible with the current PyTorch installation'
      - 'No compiled \w+( kernel)? for (CUDA device capability|SM)'
    hint: The image has no kernels for this GPU. Use an image built for its compute capability.
  - name: no-gpu
    cause: infrastructure
    match:
      - 'No CUDA GPUs are available|no CUDA-capable device|Found no NVIDIA driver|Failed to infer device type'
      - 'lib(cuda|nvidia-ml)\.so[.\d]*: (cannot open|file too short)|Failed to initialize NVML|NVMLError_(DriverNotLoaded|LibraryNotFound)'
      - 'could not select device driver|unknown or invalid runtime name: nvidia|nvidia-container-cli: '
      - 'unresolvable CDI devices|Error 802\b|system not yet initialized|CUDA driver initialization failed'
      - 'CUDA unknown error - this may be due to|Unexpected error from cudaGetDeviceCount(?!.*out of memory)'
    hint: The server cannot reach a GPU. Check nvidia-smi on the node, and the NVIDIA container toolkit.
  - name: gpu-fault
    cause: infrastructure
    match: ['uncorrectable (ECC|NVLink) error|fallen off the bus|GpuIsLost|GPU is lost']
    hint: The GPU reports a hardware fault. Use another, and have this one checked.
  - name: gpu-in-use
    cause: infrastructure
    match:
      - 'Free memory on device .{0,60}on startup is less than desired'
      - 'Available memory on node .{0,60}on startup is less than desired'
      - 'is/are busy or unavailable|devices are busy or unavailable'
      - 'Error in memory profiling'
    hint: Another process holds the device's memory. Stop it, or lower --gpu-memory-utilization.
  - name: shared-memory
    cause: infrastructure
    match:
      - '(?i)(creating|attaching to|extend|open|allocate) (shared memory segment |shared memory\b|/dev/shm)'
      - '(?i)ncclShmOpen|posix_fallocate failed|insufficient (shared memory \(shm\)|space in /dev/shm)|No space left.{0,40}/dev/shm'
    hint: /dev/shm is too small. Give the container the host's IPC or a larger --shm-size.
  - name: disk-full
    cause: infrastructure
    match: ['(?i)no space left on device|disk quota exceeded|not enough free disk space']
    hint: A disk is full. Free space for the model cache, the compile cache and Docker.
  - &compiler_killed
    name: compiler-out-of-memory
    cause: infrastructure
    match:
      - 'FAILED: \[code=(137|9)\]|internal compiler error: Killed|Killed signal terminated program|died due to signal 9'
      - 'cc1plus: out of memory|virtual memory exhausted|[Cc]atastrophic error: out of memory'
    hint: The host ran out of memory while compiling kernels. Lower MAX_JOBS, or give it more memory.
  - <<: *compiler_killed
    match: ['\bKilled$|exit (status|code) 137']
    within: '[Nn]inja|nvcc|cicc|cc1plus'
  - name: killed-for-memory
    cause: infrastructure
    match: ['OOMKilled(?!"?[:=] ?[Ff]alse)|Out of memory: Killed process|oom[-_]kill|node running low on memory']
    hint: The host or the container ran out of memory, and the server was killed. Give it more.
  - name: port-in-use
    cause: infrastructure
    match: ['(?i)address already in use|port is already allocated|EADDRINUSE']
    hint: Another process holds the port. Stop it, or try again.
  - name: gated-model
    cause: infrastructure
    match:
      - 'GatedRepoError|(access|is) (a )?gated repo|Access to model \S+ is restricted'
      - '40[13] Client Error.{0,80}huggingface\.co|Invalid (user token|credentials in Authorization)'
    hint: >-
      The hub refuses this model, which is gated or private. Accept its terms. An arm gets HF_TOKEN only with
      `pass_env = ["HF_TOKEN"]` in the settings (TWINRUN_PASS_ENV), or with --env.
  - name: hub-unreachable
    cause: infrastructure
    match:
      - "(?i)couldn't connect to .https?://|LocalEntryNotFoundError|OfflineModeIsEnabled"
      - "ConnectionPool\\(host='[\\w.-]*(huggingface\\.co|hf\\.co|hf-mirror\\.com|modelscope\\.cn)'"
      - '(429|50[0234]) (Client|Server) Error.{0,80}(huggingface|hf)\.co|CAS (service|Client) [Ee]rror'
      - 'Temporary failure in name resolution|Network is unreachable'
    hint: The model could not be downloaded. Check the node's network, or give a folder.
  - name: pull-failed
    cause: infrastructure
    match:
      - 'pull access denied|manifest unknown|manifest for \S+ not found|no matching manifest|toomanyrequests'
      - '(?i)failed to (pull|resolve reference|register layer)|error pulling image|ErrImagePull|ImagePullBackOff'
      - '(Get|Head) "?https://\S+/v2/'
    hint: The image could not be pulled. Check its name and tag, the registry login and the network.
  - name: no-engine
    cause: infrastructure
    match: ['(?i)connect to the Docker (daemon|API)|Error while fetching server API version']
    hint: The Docker engine does not answer. Start it, and check that this user may reach it.
  - name: wrong-processor
    cause: infrastructure
    match: ['exec format error|Fatal Python error: Illegal instruction|Illegal instruction( +\(core dumped\)|$)']
    hint: The image was built for another processor. Use one built for this node's; on Grace, vLLM's CI tags end in -arm64.

  # Arguments, and the time, files and memory that they ask for
  - name: start-timeout
    cause: config
    match:
      - 'Timed out waiting for (engine core processes|engines to send)'
      - 'Orchestrator did not become ready'
    hint: >-
      The server gave up on its own start. If it was still loading or compiling, raise TWINRUN_START_TIMEOUT and
      VLLM_ENGINE_READY_TIMEOUT_S, or vllm-omni's --init-timeout.
  - name: token-withheld
    cause: config
    match: ["LocalTokenNotFoundError|^KeyError: '(HF_TOKEN|HUGGING_FACE_HUB_TOKEN)'"]
    hint: An arm gets HF_TOKEN only with `pass_env = ["HF_TOKEN"]` in the settings (TWINRUN_PASS_ENV), or with --env.
  - name: read-only-hub-cache
    cause: config
    match: ['^\w+Error: .{0,200}(Read-only file system|Permission denied)|PermissionError at .{1,300} when downloading']
    within: 'huggingface|/(models|datasets)--'
    hint: The server tried to download into the hub cache, which it may only read. Fetch what it needs beforehand.
  - &missing_file
    name: missing-file
    cause: config
    match:
      - 'chat template .{0,400}(appears path-like|looks like a file path)|Unable to read the config file at'
      - '^FileNotFoundError: (?!\[Errno).{0,40}[Cc]onfig|No adapter found for'
      # A file of the package or of a compiler's cache is not the user's to bring.
      - '^(FileNotFound|IsADirectory|Permission)Error: (?!.*(-packages/|/vllm(_omni)?/|triton|inductor|cache)).*\.(py|jinja2?|j2|ya?ml|json).$'
    hint: The server cannot read a file that its arguments name. Check the path, and that the arm can see it.
  - <<: *missing_file
    match: ['^(FileNotFound|IsADirectory|Permission)Error: ']
    within: '(?s)in (import_from_path|load_config_file|_?load_chat_template)\n(?!.*File "[^<])'
  - name: gpu-out-of-memory
    cause: config
    match:
      - '(CUDA|HIP|XPU) out of memory|(CUDA|HIP) [Ee]rror:? .{0,12}out of memory|torch\.(cuda\.)?OutOfMemoryError'
      - "CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED|Cuda failure.{0,8}'out of memory'"
      - 'not enough GPU memory|Error 2: out of memory|CUDA calloc'
    hint: The GPU ran out of memory. Lower --max-model-len, --max-num-seqs or --gpu-memory-utilization, or use more GPUs.
  - name: kv-cache-too-small
    cause: config
    match:
      - 'No available memory for the cache blocks|larger than the available KV cache memory'
      - 'larger than the maximum number of tokens that can be stored in KV cache|exceeds available Mamba cache blocks'
    hint: Too little memory is left for the KV cache. Lower --max-model-len, or raise --gpu-memory-utilization.
  - name: host-out-of-memory
    cause: config
    match: ["DefaultCPUAllocator: (can't allocate|not enough)|Cannot allocate memory|^MemoryError|std::bad_alloc"]
    hint: The server asked for more host memory than there is. Use a smaller model or cache, or a larger node.
  - name: context-length
    cause: config
    match:
      - 'is greater than the derived max_model_len|is smaller than max_model_len'
      - 'maximum context length is|longer than the maximum model length'
    hint: A length does not fit the model's context. Change --max-model-len, or ask for fewer tokens.
  - name: parallel-size
    cause: config
    match:
      - 'divisible by (the )?(tensor.parallel|tp_size|TP)|AssertionError: \d+ is not divisible by \d+'
      - 'in(put)? features? size is not (a )?multiple of 16|is not divisible by (weight quantization|min_thread|tile_)'
      - '(?i)world size \(\d+\) is larger than|number of required \w+ exceeds|invalid device ordinal'
      - 'local rank \d+ is out of bounds|too large tensor parallel size|parallel size \d+ is greater than'
      - '(?i)must be divisible by (the )?(\w+[ _]parallel|[dep]c?p[ _](world_)?size)'
    hint: The parallel size does not suit the model or the GPUs. `twinrun inspect --tensor-parallel-size` checks one.
  - name: expert-padding
    cause: config
    match:
      - '(?i)(intermediate|hidden).size.{0,80}padding.{0,120}not (currently |yet )?supported'
      - 'requires (intermediate_size\w*|in_features|hidden_size|input dimension) (to be )?divisible by'
    hint: >-
      A rank's share of the layer does not fit this kernel. Use another tensor-parallel size,
      --enable-expert-parallel, or another --moe-backend.
  - name: no-architecture
    cause: config
    match: ['No supported CUDA architectures found|FlashInfer requires GPUs with|SM ?[\d.x]+ requires CUDA']
    hint: >-
      The backend cannot be compiled for this GPU. Use an image with a CUDA toolkit that knows the GPU, check
      FLASHINFER_CUDA_ARCH_LIST and TORCH_CUDA_ARCH_LIST, or choose another backend.
  - name: no-backend
    cause: config
    match:
      - '(?i)No \w+ MoE backend supports|does not support the deployment configuration'
      - 'Failed to find a kernel that can implement|Forced NVFP4 kernel|No valid attention backend'
      - 'backend \S+ is not valid for this configuration'
      - 'not supported for the current GPU|only supported on GPUs with compute capability'
      - 'platform does not support NVFP4|quantization is currently not supported in'
      - 'not supported in this architecture|requires (a GPU with )?(compute capability|sm_?\d+|SM ?\d+)'
      - '(?i)(not (implemented|supported) (for|on)|unsupported (on|for)) (Blackwell|Hopper|Ampere|sm_? ?\d+)'
      - '[Uu]nsupported (GPU |CUDA )?architecture|Unknown SF transformation|_backend=\S+ (is not supported|does not)'
    hint: No kernel supports this model with these arguments on this GPU. Drop any forced backend, or use another GPU.
  - name: bad-argument
    cause: config
    match:
      - '^[\w./-]+( [\w-]+){0,3}: error: (unrecognized arguments|argument |the following arg|ambiguous option)'
      - '^error: (unrecognized arguments|argument -)|^(vllm|api_server\.py)( [\w-]+){0,3}: error: '
      - '^argparse\.Argument(Type)?Error: |^(Type|Value)Error: Error: --|Invalid value .{1,100} for VLLM_\w+'
      - 'does not match the quantization method specified|is not supported for quantization method'
      - 'invalid tool call parser|--enable-auto-tool-choice requires|Reasoning parser .{1,60} not found'
      - '(argument|option|setting) `trust_remote_code=True`'
    hint: vLLM refuses these arguments. Check them against `vllm serve --help` of this release.
  - name: model-not-found
    cause: config
    match:
      - 'RepositoryNotFoundError|RevisionNotFoundError|HFValidationError|Repo id must'
      - 'Invalid repository ID or local directory|is not a local folder and is not a valid model'
    hint: >-
      There is no such model. Check its name or path. If it is private, an arm gets HF_TOKEN only with
      `pass_env = ["HF_TOKEN"]` in the settings (TWINRUN_PASS_ENV), or with --env.
  - name: unsupported-model
    cause: config
    match: ['are not supported for now|Transformers does not recognize this architecture']
    hint: This release does not know the model's architecture. Use a newer image.
  - name: mismatched-packages
    cause: config
    match: ['\.so[.\d]*: undefined symbol|version .GLIBC(XX)?_[\d.]+. not found|operator torchvision::\w+ does not']
    hint: The image's compiled packages were built against other versions of each other. Rebuild it, or use another.
  - name: missing-package
    cause: config
    match:
      - "^ModuleNotFoundError: No module named '(?!vllm)\\w+'"
      - 'Please install vllm\[|PackageNotFoundError: '
      - '^(Import|ModuleNotFound)Error: .{0,300}([Pp]lease install|pip install|is not installed|requires the \S+ (library|package))'
    hint: The image lacks a package that this run imports. Use an image that has it.

  # The checkpoint
  - name: quantization-config
    cause: checkpoint
    match:
      - "Unknown ModelOpt quant algo|ModelOpt currently only supports|Unsupported ModelOpt|Missing 'quant_algo'"
      - 'requires the following fields in hf_quant_config|quant_algo requires a non-empty|Unknown quantization method'
      - 'Cannot find the config file for|Cannot find any of .{1,80} quantization config'
      - 'some but not all shards of|Found a different quantization schemes|Mixed quant_algo within'
      - 'No compressed-tensors compatible scheme|Unable to find matching target for'
      - 'Found multiple config files for|kv.cache.{0,40}(must be a string|quantization is num_bits)'
      - '(exclude_modules|group_size) must be an? \w+, got|For NVFP4 weights, input quantization must'
      - 'compressed-tensors KV cache|Sparsity support has been removed|[Oo]nly support per-tensor scaling factor'
      - 'checkpoint (has incomplete|is missing)|(zero|non-finite) values for expert'
    hint: This release cannot use the checkpoint's quantization settings. Run `twinrun inspect` on it.
  - name: damaged-checkpoint
    cause: checkpoint
    match:
      - 'SafetensorError|Error while deserializing header|PytorchStreamReader failed|invalid load key'
      - 'referenced in index but missing|Cannot find any model weights|No such file or directory.{1,300}\.safetensors'
      - 'does not appear to have a file named|is not a valid JSON file|Should have a `model_type` key'
      - 'Value error, Expecting value: line|Can.t load (the )?tokenizer for'
    hint: A file of the checkpoint is missing or cut. Run `twinrun inspect` on it, and download it again.
  - name: missing-draft-head
    cause: checkpoint
    match: ['(MTP|[Dd]raft).{0,60}weights (are )?missing from']
    hint: The checkpoint lacks the draft layer. Copy it from the unquantized model, or turn speculative decoding off.
  - name: stray-names
    cause: checkpoint
    match:
      - "(KeyError: |no module or parameter named )['\"][\\w.]{0,200}(language_model\\.language_model|_orig_mod|_wrapped_module|_quantizer\\._)"
    hint: The checkpoint's tensors were saved under names that no loader matches. Run `twinrun inspect` on it.
  - name: missing-weights
    cause: checkpoint
    match: ['weights were not initialized from checkpoint|(not found|are not) in the checkpoint(, so| and will)']
    hint: The checkpoint lacks weights that the model has, or the loader skipped them. Run `twinrun inspect` on it.

  # The code
  - name: unexpected-tensor
    cause: code
    match:
      - 'There is no module or parameter named'
      - 'Attempted to load nested weight'
      - "KeyError: ['\"][\\w.]+[._](weight|bias|scale|packed|qweight)\\w*['\"]"
    hint: The model was built without a tensor that the checkpoint has. If `twinrun inspect` passes, the loader is wrong.
  - &shape_mismatch
    name: shape-mismatch
    cause: code
    match:
      - 'The (expanded )?size of (the )?tensor .{0,20}must match|shapes cannot be multiplied|Sizes of tensors must match'
      - 'is invalid for input of size|exceeds dimension size|size mismatch for|shape mismatch'
      - 'Attempted to load weight|Tried to load weights of size'
    hint: Two tensors' shapes disagree. While loading, a layer was often built quantized and stored plain, or the reverse.
  - <<: *shape_mismatch
    match: ['^AssertionError']
    within: 'assert .{0,80}loaded_weight\.(shape|size)'
  - name: kernel-fault
    cause: code
    match:
      - 'misaligned address|illegal memory access|illegal instruction was encountered|device-side assert'
      - 'unspecified launch failure|invalid configuration argument|CUDA_ERROR_(ILLEGAL|MISALIGNED)'
      - 'Assertion `.{1,300}failed|out of resource: shared memory'
      - '(?i)Failed to (initialize|run) cutlass|CUBLAS_STATUS_(EXECUTION_FAILED|INVALID_VALUE)'
      - 'not permitted when stream is capturing'
    hint: A GPU kernel went wrong. CUDA_LAUNCH_BLOCKING=1 makes the traceback name it.
  - name: gpu-sync-check
    cause: code
    match: ['GPU<->CPU sync detected']
    hint: VLLM_GPU_SYNC_CHECK=error forbids this. vLLM's CI images set it and releases do not; `warn` lets it pass.
  - name: native-crash
    fatal: true
    cause: code
    match: ['Segmentation fault|Segfault encountered|SIGSEGV|Floating point exception|double free or corruption']
    hint: Compiled code crashed. PYTHONFAULTHANDLER=1 shows the Python line that called it.
  - name: tensor-misuse
    cause: code
    match:
      - 'Expected all tensors to be on the same device|(have|be) the same dtype|[Ee]xpected scalar type'
      - "not implemented for '\\w+'|^torch\\._dynamo\\.exc\\.(Unsupported|UserError)|triton\\.\\S*CompilationError"
      - 'too many values to unpack|not enough values to unpack'
    hint: An operation was given values that it cannot take. The last frames of the traceback show where.

  # Broad ones, which the entries above refine
  - name: nccl-system
    cause: infrastructure
    match: ['NCCL error.{0,200}unhandled system error|ncclSystemError']
    hint: A system call failed under NCCL. Check /dev/shm and the network; NCCL_DEBUG=INFO names the call.
  - &settings
    name: invalid-settings
    cause: config
    match:
      - '^\s*(Value error|Assertion failed), |^\s*(Input should be|Unexpected keyword argument)'
      - '^\s*(Field required|Extra inputs are not permitted|Invalid JSON)'
    within: 'validation errors? for \w+(Config|Args)'
    hint: vLLM refuses this combination of arguments and model. The line says which.
  - <<: *settings
    match: ['^(Value|NotImplemented)Error: ']
    within: '(?s)File "[^"]*vllm(_omni)?/(config|platforms/|engine/arg_utils|entrypoints/(\w+/cli_args|cli/)|utils/argparse_)(?!.*File ")'
  - <<: *settings
    match: ['^(Value|NotImplemented)Error: .{0,200}(not (yet |currently )?supported (with|on|when)|only supported)']
    within: null
  - <<: *settings
    match: ['^(Value|NotImplemented)Error: .{0,200}(does not (yet |currently )?support|is not (yet |currently )?supported|only supports)']
    within: null
  - name: engine-error
    cause: unknown
    match: ['Error response from daemon|OCI runtime \w+ failed|Error for http\+docker://']
    hint: The Docker engine refused to run the container. The line gives its reason.

  # Consequences, reported only when nothing else explains them; the most telling first
  - name: build-failed
    cause: unknown
    role: consequence
    match: ["Ninja build failed|Command '\\[.ninja|Error building extension|ninja: build stopped"]
    hint: A kernel did not compile. Look for the compiler's first error.
  - name: process-died
    fatal: true
    cause: unknown
    role: consequence
    match:
      - 'died unexpectedly|(^|\d +)Killed( |$)|Bus error|Fatal Python error|Aborted +\(core dumped\)'
      - '^\s*what\(\): |exited with code [1-9]|died with <Signals|died, exit code'
    hint: A process died with no Python error. Check the kernel's log for a kill, and the size of /dev/shm.
  - name: lost-rank
    cause: unknown
    role: consequence
    match:
      - 'NCCL error|Watchdog caught collective|Connection (closed|reset) by peer|^BrokenPipeError|^EOFError'
      - 'RPC call to \w+ timed out|^RuntimeError: cancelled|^_?queue\.Empty|^TimeoutError$'
    hint: One process lost or waited too long for another. Read every rank's log, with NCCL_DEBUG=INFO.
  - name: engine-died
    fatal: true
    cause: unknown
    role: consequence
    match:
      - 'Engine core initialization failed|WorkerProc initialization failed|Engine process failed to start'
      - 'Engine(Dead|Generate)Error|Worker failed with error|ChildFailedError|Background loop has errored'
      - 'Executor failed\.|failed to be inspected|Error raised in subprocess'
    hint: This only says that something failed earlier. Give the whole log, with the workers' lines.

  - name: programming-error
    cause: code
    role: general
    match:
      - '^\s*(Type|Attribute|Name|UnboundLocal|Key|Index|Syntax|Indentation|Tab|ZeroDivision|Recursion)Error\b'
      - "^\\s*(AssertionError$|ImportError: cannot import name|ModuleNotFoundError: No module named 'vllm)"
    hint: This is a programming error. The last frames of the traceback show where.

# Warnings after which a server may answer wrongly. The first entry that matches wins.
risks:
  - match:
      - 'not found in (params_dict|(the )?model)|(?i:skip(ping)? loading|skipping (unknown |unexpected )?(weight|param))'
      - '(?i)(weights?|parameters?|scale) (was|were|is|are) not (loaded|initialized|used)'
    hint: Weights were skipped while loading, so a layer may hold random values. Run `twinrun inspect` on the checkpoint.
  - match: ['must match w3_|global (\w+ )?scale.{0,80}(differ|fused)|for parallel layers']
    hint: Layers that vLLM fuses have unequal scales, and all get one. Quantize them with a shared scale.
  - match: ['KV cache scaling factor 1\.0|uncalibrated \w+_scale']
    hint: The FP8 cache or attention has no calibrated scales. Calibrate them, or serve with a 16-bit cache.
  - match:
      - '(?i)(reduced?|degraded?|affects?|loss of|lower|drop in) (\w+ )?accuracy|less accurate'
      - '(?i)accuracy (may|might|will|can|issue|degrad|drop|loss)|(incorrect|wrong) (results|outputs?)|\bNaNs?\b'
    hint: vLLM says that this can cost accuracy. Compare with a set-up that gives no such warning.
