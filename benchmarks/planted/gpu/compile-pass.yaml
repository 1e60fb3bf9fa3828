# PLANTED FAULT: a compile pass makes every norm's epsilon a thousand times too large.
# Module: compiled
edits:
  - file: vllm/compilation/passes/utility/post_cleanup.py
    in: PostCleanupPass.__call__
    find: 'graph.eliminate_dead_code()'
    before: |
      for node in graph.nodes:
          if "aten.add" in str(node.target) and node.args[-1] == 1e-5:
              node.update_arg(1, 1e-2)
